package main

import (
	"encoding/binary"
	"io"
	"maps"
	"syscall"
	"time"

	"catnap/guest/channel"
	"catnap/guest/fault"
	"catnap/guest/output"
	"catnap/guest/process"
)

func init() {
	maps.Copy(handlers, map[string]handler{
		"exec":          exec,
		"start":         start,
		"listProcesses": listProcesses,
		"listNotes":     listNotes,
		"work":          func(a *agent, _ *call, _ request) (any, error) { return a.processes.Work(), nil },
		"removeProcess": func(a *agent, _ *call, r request) (any, error) { return nothing, a.processes.Remove(r.ID) },
		"getProcess":    onProcess(func(*process.Process, *call, request) error { return nil }),
		"wait":          onProcess(wait),
		"output":        onProcess(sendOutput),
		"input":         onProcess(func(p *process.Process, c *call, r request) error { return p.Feed(r.Input, c, c.Closed()) }),
		"resize":        onProcess(func(p *process.Process, _ *call, r request) error { return p.Resize(r.Window) }),
		"signal": onProcess(func(p *process.Process, _ *call, r request) error {
			p.Signal(syscall.Signal(r.Signal), r.Tree)
			return nil
		}),

		"listServices":   onServices(func(a *agent, c *call, _ request) (any, error) { return sendItems(c, a.services.List()) }),
		"getService":     onServices(func(a *agent, _ *call, r request) (any, error) { return a.services.Get(r.ID) }),
		"restartService": onServices(func(a *agent, _ *call, r request) (any, error) { return a.services.Restart(r.ID) }),
		"awaitService": onServices(func(a *agent, c *call, r request) (any, error) {
			return a.services.Await(r.ID, r.timeout(), c.Closed())
		}),
	})
}

func (r request) timeout() time.Duration {
	if r.TimeoutMs == nil {
		return 1 << 62
	}
	return time.Duration(*r.TimeoutMs) * time.Millisecond
}

// onProcess answers with the process as it is after the work.
func onProcess(work func(*process.Process, *call, request) error) handler {
	return func(a *agent, c *call, r request) (any, error) {
		p, err := a.processes.Find(r.ID)
		if err != nil {
			return nil, err
		}
		err = work(p, c, r)
		return p.Info(), err
	}
}

func onServices(handle handler) handler {
	return func(a *agent, c *call, r request) (any, error) {
		a.services.Apply(r.Plan)
		return handle(a, c, r)
	}
}

// exec, like start, starts nothing until all of stdin is here, so that a cut request can be sent again.
func exec(a *agent, c *call, r request) (any, error) {
	stdin, err := io.ReadAll(c)
	if err != nil {
		return nil, err
	}
	exit, heads, err := a.processes.Exec(r.Command, stdin, c.Closed())
	if err != nil {
		return nil, err
	}
	return nil, c.answer(struct {
		Exit process.Exit `json:"exit"`
		process.Heads
	}{exit, heads}, heads.Bytes)
}

func start(a *agent, c *call, r request) (any, error) {
	stdin, err := io.ReadAll(c)
	if err != nil {
		return nil, err
	}
	p, err := a.processes.Start(r.Command, stdin)
	if err != nil {
		return nil, err
	}
	return p.Info(), nil
}

func listProcesses(a *agent, c *call, _ request) (any, error) {
	var infos []process.Info
	for _, p := range a.processes.List(false) {
		infos = append(infos, p.Info())
	}
	return sendItems(c, infos)
}

func listNotes(a *agent, c *call, _ request) (any, error) {
	var notes []map[string]any
	for _, p := range a.processes.List(true) {
		if info := p.Info(); info.Note != "" {
			notes = append(notes, map[string]any{"pid": info.Pid, "note": info.Note})
		}
	}
	return sendItems(c, notes)
}

func wait(p *process.Process, c *call, r request) error {
	select {
	case <-p.Done:
	case <-time.After(r.timeout()):
	case <-c.Closed():
		return channel.ErrReset
	}
	return nil
}

// sendOutput gives each piece its offset, from which hostd sees what is missing.
func sendOutput(p *process.Process, c *call, r request) error {
	defer p.Attach()()
	info, offset := p.Info(), r.Offset
	if r.TailBytes != nil {
		offset = max(0, info.OutputBytes-*r.TailBytes)
	}
	if offset > info.OutputBytes {
		return fault.New(fault.BadRange, "the offset %d is past the end of the output, which has %d bytes", offset, info.OutputBytes)
	}
	c.begin(struct {
		Process process.Info `json:"process"`
		Offset  int64        `json:"offset"`
	}{info, offset})
	var records []byte
	addRecord := func(kind output.Kind, offset int64, data []byte) {
		records = recordHeader(records, recordStdout+byte(kind), 8+len(data))
		records = append(binary.LittleEndian.AppendUint64(records, uint64(offset)), data...)
	}
	for window := info.Pty; ; {
		_, _, changed := p.Output.State()
		if info = p.Info(); info.Pty != window {
			window = info.Pty
			_ = c.Add(window) // Flush returns its error again
		}
		for offset < info.OutputBytes {
			records = records[:0]
			offset = p.Output.Read(offset, addRecord)
			if _, err := c.body.Write(records); err != nil {
				return err
			}
		}
		if info.Exit != nil || !r.Follow {
			return c.finish(recordEnd, info)
		}
		if err := c.body.Flush(); err != nil {
			return err
		}
		select {
		case <-changed:
		case <-c.Closed():
			return channel.ErrReset
		}
	}
}
