"""The commands, and the kernel that makes each a public function and a shell command."""
