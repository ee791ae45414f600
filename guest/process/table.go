package process

import (
	"cmp"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"catnap/guest/fault"
)

const (
	maxRunning = 200
	// Of execs and services' runs, and as many again of other processes, which those must not push out.
	maxEnded        = 1000
	maxKeptHeads    = 16 << 20
	maxForgottenIDs = 16384
)

type Launcher func(Command, []byte) (*Process, func(ended func(Heads)), error)

type entry struct {
	id        string
	order     int
	isAwaited bool
	// Closed once process or err is set.
	started chan struct{}
	process *Process
	err     error

	// Nil while it runs, and again once newer ones have needed the memory.
	heads     *Heads
	waiters   int
	collected bool
	diskBytes int64
}

// Table knows processes by their ids, so that a repeated request joins the first one. Past its bounds
// it forgets output first, then the process, and its id only much later.
type Table struct {
	launch        Launcher
	maxEndedBytes int64

	mutex          sync.Mutex
	entries        map[string]*entry
	made, running  int
	ended          [2][]*entry // oldest first
	headBytes      int
	endedBytes     int64
	forgotten      map[string]bool
	forgottenOrder []string
}

// NewTable takes the disk space that the output of ended processes may have together.
func NewTable(launch Launcher, maxEndedBytes int64) *Table {
	return &Table{launch: launch, maxEndedBytes: maxEndedBytes, entries: map[string]*entry{}, forgotten: map[string]bool{}}
}

func expired() error {
	return fault.New(fault.ResultExpired, "the process ran, but it was removed or has made way for newer ones")
}

// Start runs the command unless its id is known. One that could not start may be tried again.
func (t *Table) Start(command Command, stdin []byte) (*Process, error) {
	e, err := t.join(command, stdin)
	if err != nil {
		return nil, err
	}
	defer t.leave(e)
	return e.process, e.err
}

// Exec is Start, and then waits for the end.
func (t *Table) Exec(command Command, stdin []byte, cancelled <-chan struct{}) (Exit, Heads, error) {
	command.IsExec = true
	e, err := t.join(command, stdin)
	if err != nil {
		return Exit{}, Heads{}, err
	}
	defer t.leave(e)
	if e.err != nil {
		return Exit{}, Heads{}, e.err
	}
	select {
	case <-e.process.Done:
	case <-cancelled:
		return Exit{}, Heads{}, errCancelled
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if e.heads == nil {
		return Exit{}, Heads{}, fault.New(fault.ResultExpired, "the command ran, but its result has made way for newer ones; see the process %s", e.id)
	}
	e.collected = true
	return *e.process.Info().Exit, *e.heads, nil
}

func (t *Table) join(command Command, stdin []byte) (*entry, error) {
	e, isNew, err := t.claim(command.ID)
	if err != nil {
		return nil, err
	}
	if isNew {
		t.run(e, command, stdin)
	}
	<-e.started
	return e, nil
}

func (t *Table) claim(id string) (e *entry, isNew bool, err error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	switch e = t.entries[id]; {
	case e != nil:
	case t.forgotten[id]:
		return nil, false, expired()
	case t.running >= maxRunning:
		return nil, false, fault.New(fault.Busy, "the sandbox is running %d commands, which is its limit; wait for one to end", maxRunning)
	default:
		t.running++
		t.made++
		e, isNew = &entry{id: id, order: t.made, started: make(chan struct{})}, true
		t.entries[id] = e
	}
	e.waiters++
	return e, isNew, nil
}

func (t *Table) leave(e *entry) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	e.waiters--
}

func (t *Table) run(e *entry, command Command, stdin []byte) {
	defer close(e.started)
	p, supervise, err := t.launch(command, stdin)
	t.mutex.Lock()
	defer t.mutex.Unlock()
	e.isAwaited = command.IsExec || command.Foreground
	if e.process, e.err = p, err; err != nil {
		t.running--
		delete(t.entries, e.id)
		return
	}
	queue := 0
	if command.IsExec || command.Service != "" {
		queue = 1
	}
	go func() {
		supervise(func(heads Heads) { t.end(e, queue, heads) })
		t.trim(e, queue, p.Output.Shrink())
	}()
}

func (t *Table) end(e *entry, queue int, heads Heads) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.running--
	e.heads = &heads
	t.headBytes += len(heads.Bytes)
	t.ended[queue] = append(t.ended[queue], e)
}

// trim runs behind the result, and spares the newest entry and any that is in use.
func (t *Table) trim(newest *entry, queue int, diskBytes int64) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.entries[newest.id] == newest {
		newest.diskBytes = diskBytes
		t.endedBytes += diskBytes
	}
	dropWhile := func(isOver func() bool, entries []*entry, drop func(*entry)) {
		if !isOver() {
			return
		}
		for _, e := range slices.Clone(entries) {
			if !isOver() {
				return
			}
			if e != newest && e.waiters == 0 && !e.process.hasReaders() {
				drop(e)
			}
		}
	}
	dropWhile(func() bool { return len(t.ended[queue]) > maxEnded }, t.ended[queue], t.forget)
	dropWhile(func() bool { return t.headBytes > maxKeptHeads/4 }, t.ended[1], func(e *entry) {
		if e.collected {
			t.dropHeads(e)
		}
	})
	dropWhile(func() bool { return t.headBytes > maxKeptHeads }, t.ended[1], t.dropHeads)
	if isOver := func() bool { return t.endedBytes > t.maxEndedBytes }; isOver() {
		all := slices.SortedFunc(slices.Values(slices.Concat(t.ended[:]...)), func(a, b *entry) int { return cmp.Compare(a.order, b.order) })
		dropWhile(isOver, all, func(e *entry) {
			if e.diskBytes > 0 {
				t.dropOutput(e)
			}
		})
	}
}

func (t *Table) dropHeads(e *entry) {
	if e.heads != nil && len(e.heads.Bytes) > 0 {
		t.headBytes -= len(e.heads.Bytes)
		e.heads = nil
	}
}

func (t *Table) dropOutput(e *entry) {
	t.endedBytes -= e.diskBytes
	e.diskBytes = 0
	e.process.Output.Discard()
}

func (t *Table) forget(e *entry) {
	t.dropHeads(e)
	t.dropOutput(e)
	delete(t.entries, e.id)
	for i := range t.ended {
		t.ended[i] = slices.DeleteFunc(t.ended[i], func(other *entry) bool { return other == e })
	}
	t.forgotten[e.id], t.forgottenOrder = true, append(t.forgottenOrder, e.id)
	if len(t.forgottenOrder) > maxForgottenIDs {
		delete(t.forgotten, t.forgottenOrder[0])
		t.forgottenOrder = t.forgottenOrder[1:]
	}
}

// Knows is true of any id that was started, as long as it is remembered.
func (t *Table) Knows(id string) bool {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return t.entries[id] != nil || t.forgotten[id]
}

// Find takes an id, or the pid of a process that is running.
func (t *Table) Find(id string) (*Process, error) {
	if pid, err := strconv.Atoi(id); err == nil {
		running := t.List(true)
		if index := slices.IndexFunc(running, func(p *Process) bool { return p.Info().Pid == pid }); index >= 0 {
			return running[index], nil
		}
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if e := t.entries[id]; e != nil && e.process != nil {
		return e.process, nil
	}
	if t.forgotten[id] {
		return nil, expired()
	}
	return nil, fault.New(fault.ProcessNotFound, "the sandbox has no process %q", id)
}

// Remove kills what is left of a process, and frees its output.
func (t *Table) Remove(id string) error {
	p, err := t.Find(id)
	if err != nil {
		return err
	}
	p.Signal(syscall.SIGKILL, true)
	<-p.Done
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if e := t.entries[id]; e != nil {
		t.forget(e)
	}
	return nil
}

// KillExecs does not wait: a process that has been killed runs none of its own code again.
func (t *Table) KillExecs() {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for _, e := range t.entries {
		if e.isAwaited && e.process != nil {
			e.process.killIfRunning()
		}
	}
}

// List returns the newest first.
func (t *Table) List(runningOnly bool) (processes []*Process) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	var found []*entry
	for _, e := range t.entries {
		if e.process != nil && !(runningOnly && IsClosed(e.process.Done)) {
			found = append(found, e)
		}
	}
	slices.SortFunc(found, func(a, b *entry) int { return cmp.Compare(b.order, a.order) })
	for _, e := range found {
		processes = append(processes, e.process)
	}
	return processes
}

func IsClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// Work is what only the guest can know of the idle rule.
type Work struct {
	KeepAwake     bool `json:"keepAwake"`
	ForegroundJob bool `json:"foregroundJob"`
}

func (t *Table) Work() (work Work) {
	for _, p := range t.List(true) {
		work.KeepAwake = work.KeepAwake || p.Info().KeepAwake
		work.ForegroundJob = work.ForegroundJob || p.hasWatchedJob()
	}
	return work
}
