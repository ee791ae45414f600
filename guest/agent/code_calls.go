package main

import (
	"maps"

	"catnap/guest/channel"
	"catnap/guest/code"
)

func init() {
	maps.Copy(handlers, map[string]handler{
		"runCode":          runCode,
		"startCode":        func(a *agent, _ *call, r request) (any, error) { return a.code.Start(r.ID, r.Cell) },
		"followCode":       followCode,
		"interruptCode":    interruptCode,
		"listContexts":     func(a *agent, c *call, _ request) (any, error) { return sendItems(c, a.code.List()) },
		"resetContext":     func(a *agent, _ *call, r request) (any, error) { return a.code.Reset(r.Cell) },
		"interruptContext": func(a *agent, _ *call, r request) (any, error) { return a.code.Interrupt(r.ID) },
		"deleteContext":    func(a *agent, _ *call, r request) (any, error) { return nothing, a.code.Delete(r.ID) },
	})
}

// runCode sends nothing until the end, since a call that outlasts its request is made again.
func runCode(a *agent, c *call, r request) (any, error) {
	execution, err := a.code.Start(r.ID, r.Cell)
	if err != nil {
		return nil, err
	}
	select {
	case <-execution.Done():
		return nil, sendEvents(c, execution)
	case <-c.Closed():
		return nil, channel.ErrReset
	}
}

func followCode(a *agent, c *call, r request) (any, error) {
	execution, err := a.code.Find(r.ID)
	if err != nil {
		return nil, err
	}
	return nil, sendEvents(c, execution)
}

func interruptCode(a *agent, _ *call, r request) (any, error) {
	execution, err := a.code.Find(r.ID)
	if err == nil {
		execution.Interrupt()
	}
	return nothing, err
}

func sendEvents(c *call, execution *code.Execution) error {
	c.begin(execution)
	ending, err := execution.Follow(func(piece []byte) error { return c.record(recordBytes, piece) }, c.body.Flush, c.Closed())
	if err != nil {
		return err
	}
	return c.finish(recordEnd, ending)
}
