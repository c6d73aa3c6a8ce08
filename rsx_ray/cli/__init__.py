"""The `rsx` command: parse, call one public function, print."""
