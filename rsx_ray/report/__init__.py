"""Pictures of results, and the page that shows them as a map."""
