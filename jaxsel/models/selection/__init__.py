"""Models in which an outcome's own value moves its chance of being observed."""
