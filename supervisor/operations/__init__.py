"""What an operator's commands do to budgets, charges, keys and prices, and `doctor`."""
