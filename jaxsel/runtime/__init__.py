"""Running numbered jobs on threads or an executor. Nothing here knows a model."""
