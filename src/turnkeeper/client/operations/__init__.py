"""The API's operations, written once for both clients."""
