"""Methods that hand the work to another library."""
