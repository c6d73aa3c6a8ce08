"""The public function behind each command. Imports wait until a function is called."""
