.PHONY: cluster cluster-chaos

cluster: $(BIN)/.installed-dev
	$(BIN)/python make/cluster.py $(ARGS)

cluster-chaos: $(BIN)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m cluster.upheaval $(ARGS)
