"""What an adapter implements, or is given. Adapters see the core only through this package."""
