package fault_test

import (
	"errors"
	"fmt"

	"github.com/k3join/k3join/pkg/fault"
)

func Example() {
	err := fault.New(fault.NoAnswer, "TCP", errors.New("10.0.0.1:6443 refused the connection"), "check that the server runs")
	err = fmt.Errorf("enroll: %w", err)

	fmt.Println(err)
	fmt.Println("exit code", fault.CauseOf(err))
	// Output:
	// enroll: TCP: 10.0.0.1:6443 refused the connection; check that the server runs
	// exit code 3
}
