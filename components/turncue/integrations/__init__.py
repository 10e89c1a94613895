"""turncue inside other frameworks. Each module needs its own framework, and only that one."""
