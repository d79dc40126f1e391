"""One module or package for each command, which is also a public function."""
