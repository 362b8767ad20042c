"""Why a dataflow is slow, read from its downloaded refresh history."""
