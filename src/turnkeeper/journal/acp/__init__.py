"""The dialect of the Agent Client Protocol (ACP), version 1: what its frames mean to the reducer."""
