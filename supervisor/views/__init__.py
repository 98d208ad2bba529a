"""Show what the ledger holds: as tables, JSON, CSV, a page of charts and a live screen."""
