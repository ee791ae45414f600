package process

import (
	"fmt"
	"io"
	"sync"
	"syscall"

	"catnap/guest/fault"
	"catnap/guest/output"
)

type Exit struct {
	Reason     string `json:"reason"`
	ExitCode   *int   `json:"exitCode"`
	Signal     *int   `json:"signal"`
	DurationMs int64  `json:"durationMs"`
}

func (e Exit) Succeeded() bool { return e.ExitCode != nil && *e.ExitCode == 0 }

// String completes "it …".
func (e Exit) String() string {
	switch {
	case e.ExitCode != nil:
		return fmt.Sprintf("exited with status %d", *e.ExitCode)
	case e.Reason == "oom":
		return "ran out of memory"
	}
	return fmt.Sprintf("ended by signal %d (%s)", *e.Signal, e.Reason)
}

// Info mirrors GuestProcess in hostd/channel/guest-replies.ts.
type Info struct {
	ID          string `json:"id"`
	Pid         int    `json:"pid"`
	Cmd         string `json:"cmd"`
	User        string `json:"user"`
	Service     string `json:"service"`
	Pty         *Size  `json:"pty"`
	KeepAwake   bool   `json:"keepAwake"`
	StartedAtMs int64  `json:"startedAtMs"`
	OutputBytes int64  `json:"outputBytes"`
	Exit        *Exit  `json:"exit"`
	Note        string `json:"-"`
}

// Heads is the start of each output of an exec.
type Heads struct {
	Truncated   bool `json:"truncated"`
	StdoutBytes int  `json:"stdoutBytes"`
	// Bytes is stdout followed by stderr.
	Bytes []byte `json:"-"`
}

// Process is one command with all its descendants, running or ended.
type Process struct {
	// Done is closed once Info has an Exit and Output is complete.
	Done   chan struct{}
	Output *output.Log

	inlet    *inlet
	terminal *terminal

	mutex sync.Mutex
	info  Info
	// Nil once nothing is left of the process.
	group   *cgroup
	readers int
}

func (p *Process) Info() Info {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	info := p.info
	info.OutputBytes, _, _ = p.Output.State()
	return info
}

func (p *Process) Feed(input Input, data io.Reader, cancelled <-chan struct{}) error {
	return p.inlet.feed(input, data, cancelled)
}

func (p *Process) Resize(size Size) error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.terminal == nil {
		return fault.New(fault.Invalid, "the process has no terminal to resize; start it with pty")
	}
	// The terminal is closed only when the process has ended, and then its size no longer matters.
	if p.terminal.resize(size) == nil {
		p.info.Pty = &size
		p.Output.Nudge()
	}
	return nil
}

// Signal goes to the whole tree, even after its first process has ended, or else to that one alone.
// SIGKILL to the tree returns once it is gone.
func (p *Process) Signal(signal syscall.Signal, tree bool) {
	p.mutex.Lock()
	group := p.group
	switch {
	case tree && group != nil:
		group.signal(signal)
	case p.info.Exit == nil:
		_ = syscall.Kill(p.info.Pid, signal) // fails only if it has just ended
	}
	p.mutex.Unlock()
	if tree && group != nil && signal == syscall.SIGKILL {
		group.awaitEmpty()
	}
}

func (p *Process) killIfRunning() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.info.Exit == nil && p.group != nil {
		p.group.signal(syscall.SIGKILL)
	}
}

// IsAlive reports whether the process or any of its descendants runs.
func (p *Process) IsAlive() bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.info.Exit == nil || p.group != nil && p.group.isPopulated()
}

// Attach counts a reader of the output until it detaches.
func (p *Process) Attach() (detach func()) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.readers++
	return func() {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		p.readers--
	}
}

func (p *Process) hasReaders() bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.readers > 0
}

func (p *Process) hasWatchedJob() bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.terminal != nil && p.readers > 0 && p.group != nil && p.terminal.hasForegroundJob(p.group.pids())
}
