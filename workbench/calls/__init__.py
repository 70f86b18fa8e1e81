"""What a kernel is called with: a Call, and the Cases that build one."""
