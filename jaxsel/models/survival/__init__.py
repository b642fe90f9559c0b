"""Times to an event, which may be censored, or cut short by leaving the study."""
