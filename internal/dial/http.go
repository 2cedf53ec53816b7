package dial

import (
	"errors"
	"net/url"
)

// PlainHTTP is Plain for the failure of an HTTP request. It drops the URL too,
// which may hold a secret, differ each time, or name the balancer and not the server.
func PlainHTTP(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	return Plain(err)
}
