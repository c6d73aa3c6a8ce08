"""From archives as people keep them to clean rows in WGS 84 and UTC."""
