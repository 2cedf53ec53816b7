package cri_test

import (
	"context"
	"fmt"

	"github.com/k3join/k3join/pkg/cri"
	"github.com/k3join/k3join/pkg/fault"
)

func ExampleDial() {
	client, err := cri.Dial("unix:///no/such/runtime.sock")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer client.Close()

	_, err = client.Validate(context.Background())
	fmt.Println(err)
	fmt.Println("exit code", int(fault.CauseOf(err)))
	// Output:
	// container runtime: /no/such/runtime.sock: no such file or directory; check that the runtime is running and listens there
	// exit code 7
}
