package retry_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"github.com/k3join/k3join/internal/notify"
	"github.com/k3join/k3join/internal/retry"
)

var errDown = errors.New("server is down")

// delaysOf returns the gaps between n+1 attempts of which the first n fail with err.
func delaysOf(t *testing.T, loop retry.Loop, n int, err error) []time.Duration {
	t.Helper()
	loop.Log, _ = test.NewNullLogger()
	var delays []time.Duration
	var last time.Time
	if err := loop.Do(t.Context(), func(context.Context) error {
		if !last.IsZero() {
			delays = append(delays, time.Since(last))
		}
		last = time.Now()
		if len(delays) == n {
			return nil
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return delays
}

func TestDelaysGrowToTheCapWithJitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		delays := delaysOf(t, retry.Loop{First: 100 * time.Millisecond, Max: 4 * time.Second}, 40, errDown)
		if delays[0] > 150*time.Millisecond {
			t.Errorf("first delay = %s", delays[0])
		}
		distinct := map[time.Duration]bool{}
		for _, d := range delays[20:] {
			distinct[d] = true
			if d < 2*time.Second || d > 6*time.Second {
				t.Errorf("late delay = %s, want 4s ±50%%", d)
			}
		}
		if len(distinct) < 15 {
			t.Errorf("only %d different delays in 20", len(distinct))
		}
	})
}

func TestErrorsSetThePace(t *testing.T) {
	for name, c := range map[string]struct {
		err      error
		min, max time.Duration
	}{
		"after":    {retry.After(30*time.Second, errDown), 30 * time.Second, 45 * time.Second},
		"within":   {retry.Within(time.Second, errDown), 0, time.Second},
		"progress": {retry.Progress(errDown), 0, 150 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				for _, d := range delaysOf(t, retry.Loop{}, 30, c.err) {
					if d < c.min || d > c.max {
						t.Fatalf("delay = %s, want %s to %s", d, c.min, c.max)
					}
				}
			})
		})
	}
}

func TestEagernessWearsOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var elapsed time.Duration
		for _, d := range delaysOf(t, retry.Loop{Eager: time.Minute}, 120, errDown) {
			if eager := d <= time.Second; eager != (elapsed < time.Minute) && (elapsed-time.Minute).Abs() > time.Second {
				t.Fatalf("delay after %s = %s", elapsed, d)
			}
			elapsed += d
		}
	})
}

func TestAFleetThatFailsTogetherReturnsSpreadOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, _ := test.NewNullLogger()
		back := time.Now().Add(20 * time.Second)
		arrivals := make(chan time.Duration, 200)
		for range cap(arrivals) {
			go func() {
				_ = retry.Loop{Log: log, Eager: time.Minute}.Do(t.Context(), func(context.Context) error {
					if time.Now().Before(back) {
						return errDown
					}
					return nil
				})
				arrivals <- time.Since(back).Truncate(100 * time.Millisecond)
			}()
		}
		perTenth := map[time.Duration]int{}
		for range cap(arrivals) {
			arrival := <-arrivals
			if perTenth[arrival]++; perTenth[arrival] > 60 || arrival >= time.Second {
				t.Errorf("arrivals in each tenth of a second: %v", perTenth)
			}
		}
	})
}

func TestWakeCutsTheDelayShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var wake notify.Signal
		time.AfterFunc(time.Second, wake.Fire)
		if d := delaysOf(t, retry.Loop{First: time.Hour, Max: time.Hour, Wake: &wake}, 1, errDown)[0]; d != time.Second {
			t.Errorf("delay = %s, want 1s", d)
		}
	})
}

func TestEndsWithItsContextAndSummarises(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, lines := test.NewNullLogger()
		ctx, cancel := context.WithTimeout(t.Context(), 150*time.Second)
		defer cancel()
		began := time.Now()
		err := retry.Loop{Log: log}.Do(ctx, func(context.Context) error { return errDown })
		if !errors.Is(err, errDown) || time.Since(began) != 150*time.Second {
			t.Errorf("ended after %s with %v", time.Since(began), err)
		}
		entries := lines.AllEntries()
		if len(entries) != 3 || entries[0].Message != errDown.Error() || !strings.HasPrefix(entries[2].Message, "still failing after") {
			t.Errorf("want one line and two summaries, got %v", entries)
		}
	})
}

func TestPermanentEndsAtOnce(t *testing.T) {
	log, _ := test.NewNullLogger()
	attempts := 0
	err := retry.Loop{Log: log}.Do(t.Context(), func(context.Context) error {
		attempts++
		return retry.Permanent(errDown)
	})
	if !errors.Is(err, errDown) || attempts != 1 {
		t.Errorf("%d attempts, error %v", attempts, err)
	}
}
