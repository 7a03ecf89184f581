.PHONY: parity

# With ARGS="node", one project. It needs npm, a C compiler and make, and reaches PyPI and the npm registry.
parity: $(BIN)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m parity.run $(ARGS)
