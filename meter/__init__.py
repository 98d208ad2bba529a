"""Turn traffic into ledger entries. Internal: the public Python interface is `supervisor`."""
