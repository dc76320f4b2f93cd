"""Networks that look ahead."""
