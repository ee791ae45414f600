package main

import (
	"sync"

	"catnap/guest/fault"
)

const maxOutcomes = 2048

type outcome struct {
	done   chan struct{}
	result any
	err    error
}

// outcomes lets a repeat of a call, whose reply was lost, join the first instead of acting again.
type outcomes struct {
	mutex sync.Mutex
	byID  map[string]*outcome
	order []string
}

func (o *outcomes) once(id string, work func() (any, error)) (any, error) {
	o.mutex.Lock()
	if known := o.byID[id]; known != nil {
		o.mutex.Unlock()
		<-known.done
		return known.result, known.err
	}
	if o.byID == nil {
		o.byID = map[string]*outcome{}
	}
	first := &outcome{done: make(chan struct{})}
	o.byID[id] = first
	o.mutex.Unlock()

	first.result, first.err = work()
	close(first.done)

	o.mutex.Lock()
	defer o.mutex.Unlock()
	if first.err != nil && fault.Of(first.err).Code == fault.Busy {
		delete(o.byID, id)
	} else if o.order = append(o.order, id); len(o.order) > maxOutcomes {
		delete(o.byID, o.order[0])
		o.order = o.order[1:]
	}
	return first.result, first.err
}
