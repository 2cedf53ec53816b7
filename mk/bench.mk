.PHONY: bench bench-wide bench-program

bench: bench-program ## Time k3join beside kubeadm join and, with K3S_BIN, k3s agent (root; ARGS='-cases=join -runs=3')
	@bin/bench -cases=join,reboot,tunnel,fleet,slow,idle $(ARGS)

bench-wide: bench-program ## Time the commands, and a node with many pods, servers or archives (root)
	@bin/bench -cases=commands,install,pods,servers,archives $(ARGS)

bench-program: node-tools build
	go test -c -vet=off -o bin/bench ./test/bench
