"""From frame rows to events and measures. Nothing here decodes video or imports torch."""
