// Package process runs users' commands, each at most once.
package process

import (
	"bytes"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"catnap/guest/output"
)

type Runner struct {
	cgroups  *cgroups
	spawner  *spawner
	newFile  func() (*os.File, error)
	imageEnv map[string]string
	// Locked while commands are frozen: a fork into a frozen cgroup would stop the agent with it.
	gate     sync.RWMutex
	freezing sync.Mutex
	frozen   bool
	// Rises when the commands that wait at the gate are given up.
	cancellations atomic.Int64
	indirect      atomic.Bool
}

// NewRunner takes a source of nameless files, for output, and the variables that the image sets.
func NewRunner(newFile func() (*os.File, error), imageEnv map[string]string) (*Runner, error) {
	groups, err := newCgroups()
	if err != nil {
		return nil, err
	}
	children, err := newSpawner()
	return &Runner{cgroups: groups, spawner: children, newFile: newFile, imageEnv: imageEnv}, err
}

// HoldExisting keeps the processes that exist now stopped, while new ones can run, or lets them go on.
func (r *Runner) HoldExisting(hold bool) error { return r.cgroups.holdExisting(hold) }

// CancelWaiting fails the commands that came while user code was stopped.
func (r *Runner) CancelWaiting() { r.cancellations.Add(1) }

// SetIndirect must be true while the agent serves a filesystem; see enter.go.
func (r *Runner) SetIndirect(indirect bool) { r.indirect.Store(indirect) }

// SetFrozen stops or continues all user code.
func (r *Runner) SetFrozen(frozen bool) error {
	r.freezing.Lock()
	defer r.freezing.Unlock()
	if frozen == r.frozen {
		return nil
	}
	r.frozen = frozen
	if frozen {
		r.gate.Lock()
	} else {
		defer r.gate.Unlock()
	}
	return r.cgroups.setFrozen(frozen)
}

// Launch starts a command. supervise must then be called. It returns when all is tidied up, and calls
// ended before Done is closed.
func (r *Runner) Launch(command Command, stdin []byte) (p *Process, supervise func(ended func(Heads)), err error) {
	cancellations := r.cancellations.Load()
	l, err := command.prepare(r.imageEnv)
	if err == nil && command.Helper != nil {
		l, err = l.through(command.Helper.Name)
	} else if err == nil && r.indirect.Load() {
		l, err = l.through(enterName)
	}
	if err != nil {
		return nil, nil, err
	}
	group, err := r.cgroups.take()
	if err != nil {
		return nil, nil, l.explain(err)
	}
	started := time.Now()
	p = &Process{Done: make(chan struct{}), Output: output.NewLog(r.newFile), group: group, info: command.describe(l.account.Name, started)}
	sources, exit, err := r.start(p, l, command, cancellations)
	if err != nil {
		r.cgroups.release(group)
		return nil, nil, l.explain(err)
	}
	feedFirst(p.inlet, stdin, command.OpenInput)
	return p, func(ended func(Heads)) {
		captures := startCaptures(p.Output, sources, command.IsExec)
		result := await(exit, group, time.Duration(command.TimeoutMs)*time.Millisecond)
		result.DurationMs = time.Since(started).Milliseconds()
		heads := p.finishCaptures(captures)
		p.mutex.Lock()
		p.info.Exit, p.info.Note = &result, ""
		p.mutex.Unlock()
		p.Output.Close()
		ended(heads)
		close(p.Done)
		// Whoever waits for the result sends it before this tidies up.
		runtime.Gosched()

		p.mutex.Lock()
		defer p.mutex.Unlock()
		if r.cgroups.release(group) {
			p.group = nil
		}
	}, nil
}

// start returns the agent's ends of the outputs.
func (r *Runner) start(p *Process, l launch, command Command, cancellations int64) (sources []*os.File, exit <-chan syscall.WaitStatus, err error) {
	attributes := syscall.ProcAttr{Dir: l.cwd, Env: l.env, Sys: &syscall.SysProcAttr{
		Setsid:      true,
		Setctty:     command.Pty != nil,
		Credential:  &syscall.Credential{Uid: l.account.UID, Gid: l.account.GID, Groups: l.account.Groups},
		UseCgroupFD: true,
		CgroupFD:    p.group.folder,
	}}
	spawn := func() {
		r.gate.RLock()
		defer r.gate.RUnlock()
		if r.cancellations.Load() != cancellations {
			err = errCancelled
			return
		}
		p.info.Pid, exit, err = r.spawner.spawn(l.path, l.argv, &attributes, command.Sudo)
	}
	if command.Pty != nil {
		if p.terminal, err = openTerminal(*command.Pty, l.account.UID); err != nil {
			return nil, nil, err
		}
		slave := uintptr(p.terminal.slave)
		attributes.Files, p.inlet = []uintptr{slave, slave, slave}, newInlet(p.terminal.master, true)
		if spawn(); err != nil {
			p.terminal.close()
		}
		return []*os.File{p.terminal.master}, exit, err
	}

	var pipes []*os.File
	var childEnds []uintptr
	defer func() {
		for i, descriptor := range childEnds {
			syscall.Close(int(descriptor))
			if err != nil {
				pipes[i].Close()
			}
		}
	}()
	for _, agentEnd := range [...]int{1, 0, 0} {
		ours, theirs, err := NewPipe(agentEnd, l.account.UID)
		if err != nil {
			return nil, nil, err
		}
		pipes, childEnds = append(pipes, ours), append(childEnds, uintptr(theirs))
	}
	if attributes.Files = childEnds; command.Attached != nil {
		attributes.Files = append(childEnds[:1:1], command.Attached...)
	}
	if command.Helper != nil {
		attributes.Files, attributes.Sys.Credential = append(childEnds[:3:3], command.Helper.Socket), nil
	}
	p.inlet = newInlet(pipes[0], false)
	spawn()
	return pipes[1:], exit, err
}

// feedFirst takes the inlet's turn at once, so that no later input can overtake this.
func feedFirst(i *inlet, stdin []byte, keepOpen bool) {
	i.turn <- struct{}{}
	write := func() {
		_, _ = bytes.NewReader(stdin).WriteTo(i.file) // a command need not read its input
		if !keepOpen && !i.isTerminal {
			i.file.Close()
		}
		<-i.turn
	}
	if len(stdin) == 0 {
		write()
	} else {
		go write()
	}
}

func startCaptures(log *output.Log, sources []*os.File, keepHeads bool) (captures []*capture) {
	for kind, source := range sources {
		c := &capture{source: source, log: log, kind: output.Kind(kind), stopped: make(chan error, 1)}
		if keepHeads {
			c.headLimit = maxHeadBytes
		}
		captures = append(captures, c)
		go c.run()
	}
	return captures
}

func (p *Process) finishCaptures(captures []*capture) (heads Heads) {
	for _, c := range captures {
		switch ended := c.finish(); {
		case p.terminal != nil:
			p.terminal.close()
		case ended:
			c.source.Close()
		default:
			go dropRest(c.source)
		}
		heads.Truncated, heads.Bytes = heads.Truncated || c.truncated, append(heads.Bytes, c.head...)
	}
	heads.StdoutBytes = len(captures[0].head)
	p.inlet.file.Close()
	return heads
}

// await counts the timeout on the guest's monotonic clock, which stands still in standby.
func await(exit <-chan syscall.WaitStatus, group *cgroup, timeout time.Duration) Exit {
	var expired <-chan time.Time
	if timeout > 0 {
		expired = time.After(timeout)
	}
	var result Exit
	select {
	case status := <-exit:
		result = describe(status, group)
	case <-expired:
		group.signal(syscall.SIGKILL)
		if result = describe(<-exit, group); result.Signal != nil {
			result.Reason = "timeout"
		}
	}
	if group.killed.Load() {
		group.awaitEmpty()
	}
	return result
}

func describe(status syscall.WaitStatus, group *cgroup) Exit {
	const killedChildStatus = 128 + int(syscall.SIGKILL) // what a shell exits with
	code, signal := status.ExitStatus(), int(status.Signal())
	wasKilled := status.Signal() == syscall.SIGKILL || code == killedChildStatus
	if wasKilled && !group.killed.Load() && group.countOOMKills() > group.oomKills {
		signal = int(syscall.SIGKILL)
		return Exit{Reason: "oom", Signal: &signal}
	}
	if status.Signaled() {
		return Exit{Reason: "signaled", Signal: &signal}
	}
	return Exit{Reason: "exited", ExitCode: &code}
}
