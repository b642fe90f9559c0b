"""Repeated normal outcomes: what `js.mmrm` and `js.diggle_kenward` share. A unit is a subject."""
