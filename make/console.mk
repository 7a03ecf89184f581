.PHONY: screenshot console-timing

# With ARGS="--every-page FOLDER", every page in both themes and at both widths instead.
screenshot: $(BIN)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m server.console.screenshot $(ARGS)

console-timing: $(BIN)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m server.console.timing
