package main

import (
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"catnap/guest/fault"
)

func TestRepeatsOfACallShareItsOneOutcome(t *testing.T) {
	var o outcomes
	var runs [200]atomic.Int32
	var callers sync.WaitGroup
	failures := []error{nil, fault.New(fault.FileConflict, "exists")}
	for range 8 {
		callers.Add(1)
		go func() {
			defer callers.Done()
			for id := range runs {
				result, err := o.once(strconv.Itoa(id), func() (any, error) {
					runs[id].Add(1)
					runtime.Gosched() // lets a repeat arrive during the work
					return id, failures[id%2]
				})
				if result != id || err != failures[id%2] || runs[id].Load() != 1 {
					t.Errorf("call %d ran %d times, and gave %v, %v", id, runs[id].Load(), result, err)
				}
			}
		}()
	}
	callers.Wait()
}

func TestACallThatFoundTheSandboxBusyIsTriedAgain(t *testing.T) {
	var o outcomes
	for _, want := range []error{fault.New(fault.Busy, "first"), fault.New(fault.Busy, "second"), nil} {
		if _, err := o.once("a", func() (any, error) { return nil, want }); err != want {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
}

func TestOnlyTheNewestOutcomesAreKept(t *testing.T) {
	var o outcomes
	call := func(id int, result string) any {
		got, _ := o.once(strconv.Itoa(id), func() (any, error) { return result, nil }) // the work cannot fail
		return got
	}
	for id := range maxOutcomes + 1 {
		call(id, "first")
	}
	if call(1, "again") != "first" || call(0, "again") != "again" || len(o.byID) != maxOutcomes {
		t.Fatalf("%d outcomes are kept, or not the newest", len(o.byID))
	}
}
