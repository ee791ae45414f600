package runs

import (
	"bytes"
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"catnap/guest/account"
	"catnap/guest/compare"
	"catnap/guest/fault"
	"catnap/guest/output"
	"catnap/guest/process"
)

const (
	batchBytes = 256 << 10
	// After an event, others get this long to join it in one answer.
	linger = 100 * time.Millisecond
	// For what was sent to the socket just before the end.
	lastReportsWait = time.Second
)

// Settings mirrors GuestWatch in protocol/run-watch.ts.
type Settings struct {
	Rules
	// For the input, the output, the artifacts and the socket.
	Folder string `json:"folder"`
	// The paths of the volumes and drives.
	Mounts []string `json:"mounts"`
}

// Run is one watched command. Its events and what it prints are lines of JSON in one log.
type Run struct {
	Process *process.Process
	id      string
	journal *Journal
	changes *Changes
	events  *output.Log
	// Closed once nothing is left of its processes, and all that they did is in the log.
	done chan struct{}
}

// Runs has the sandbox's latest run.
type Runs struct {
	Table   *process.Table
	NewFile func() (*os.File, error)

	mutex  sync.Mutex
	latest *Run
}

// Start joins a run that has this command's id. Any other that is under way has been given up, and is killed.
func (rs *Runs) Start(command process.Command, settings Settings, input []byte) (run *Run, err error) {
	rs.mutex.Lock()
	defer rs.mutex.Unlock()
	if old := rs.latest; old != nil && old.id == command.ID {
		return old, nil
	} else if rs.Table.Knows(command.ID) {
		return nil, fault.New(fault.ResultExpired, "the run has made way for a newer one")
	} else if old != nil {
		old.Process.Signal(syscall.SIGKILL, true)
		<-old.done
		old.events.Discard()
		old.changes.texts.Close()
	}
	rs.latest, err = rs.start(command, settings, input)
	return rs.latest, err
}

func (rs *Runs) Find(id string) (*Run, error) {
	rs.mutex.Lock()
	defer rs.mutex.Unlock()
	if rs.latest == nil || rs.latest.id != id {
		return nil, fault.New(fault.ProcessNotFound, "the sandbox has no such run")
	}
	return rs.latest, nil
}

// makeFolder gives the folder to its owner last, who could otherwise put links in the way.
func makeFolder(folder string, owner account.Account, input []byte) (net.Listener, error) {
	err := errors.Join(os.RemoveAll(folder), os.MkdirAll(folder+"/artifacts", 0o755), os.Mkdir(folder+"/tmp", 0o755), os.WriteFile(folder+"/input.json", input, 0o644))
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: folder + "/socket"})
	if err != nil {
		return nil, err
	}
	for _, name := range [...]string{"/artifacts", "/tmp", "/socket", ""} {
		err = errors.Join(err, os.Lchown(folder+name, int(owner.UID), int(owner.GID)))
	}
	if err != nil {
		listener.Close()
	}
	return listener, err
}

func (rs *Runs) start(command process.Command, settings Settings, input []byte) (_ *Run, err error) {
	undoUnlessStarted := func(undo func() error) {
		if err != nil {
			_ = undo() // the first failure is the one to report
		}
	}
	owner, err := account.Lookup(command.User)
	if err != nil {
		return nil, err
	}
	reports, err := makeFolder(settings.Folder, owner, input)
	if err != nil {
		return nil, err
	}
	defer undoUnlessStarted(reports.Close)
	workspace := realPath(owner.Resolve(command.Cwd))
	if workspace == "" {
		workspace = "/"
	}
	limits, err := newBounds(settings, owner, workspace, command.Sudo)
	if err != nil {
		return nil, err
	}
	if _, isSet := command.Env["TMPDIR"]; !isSet && !limits.isWritable("/tmp") {
		command.Env["TMPDIR"] = settings.Folder + "/tmp"
	}
	exits, err := listenForExits()
	if err != nil {
		return nil, err
	}
	defer undoUnlessStarted(func() error { return syscall.Close(exits) })
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer syscall.Close(pair[1])
	defer undoUnlessStarted(func() error { return syscall.Close(pair[0]) })
	command.Helper = &process.Helper{Name: confinerName, Socket: uintptr(pair[1])}
	p, err := rs.Table.Start(command, nil)
	if err != nil {
		return nil, err
	}

	texts, _ := rs.NewFile() // without it the diff has no patches
	run := &Run{Process: p, id: command.ID, changes: NewChanges(workspace, texts), events: output.NewLog(rs.NewFile), done: make(chan struct{})}
	// Aside, since it waits for the processes to be gone.
	run.journal = NewJournal(settings.Rules, run.write, func() { go p.Signal(syscall.SIGKILL, true) })
	o := &observer{journal: run.journal, bounds: limits, workspace: workspace, folder: settings.Folder, changes: run.changes,
		running: map[int32]program{}, seen: map[eventClass]map[string]bool{}}
	go run.watch(o, pair[0], confinement{owner, limits.writable}, exits, reports)
	return run, nil
}

func (r *Run) write(line []byte) { r.events.Append(output.Stdout, line) }

// aside returns a channel that is closed when the work is done.
func aside(work func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	return done
}

func (r *Run) watch(o *observer, confiner int, c confinement, exits int, reports net.Listener) {
	defer close(r.done)
	defer syscall.Close(exits)
	killed := make(chan struct{})
	reported := aside(func() { serveReports(reports, r.journal, o.bounds) })
	copied := aside(func() { copyLog(r.Process.Output, r.write) })
	supervised := aside(func() {
		// A confiner that fails says why in the run's log, and starts nothing.
		if listener, err := meetConfiner(confiner, c); err == nil {
			supervise(listener, exits, o, func() bool { return process.IsClosed(killed) })
		}
	})
	<-r.Process.Done
	r.Process.Signal(syscall.SIGKILL, true)
	close(killed)
	<-copied
	<-supervised
	// With a deadline and not a close, so that a client who has come and gone is still accepted.
	_ = reports.(*net.UnixListener).SetDeadline(time.Now().Add(linger / 5))
	select {
	case <-reported:
	case <-time.After(lastReportsWait):
	}
	reports.Close()
}

// Progress mirrors GuestRunProgress in hostd/runs/replies.ts.
type Progress struct {
	Tally
	// Where the next read begins.
	Offset int64 `json:"offset"`
	// Set once the run is over and all its events have been given.
	Exit *process.Exit `json:"exit"`
}

// Follow waits for whole lines from an offset on. On a full disk some may be missing or torn.
func (r *Run) Follow(offset int64, timeout time.Duration, cancelled <-chan struct{}) (progress Progress, lines []byte) {
	end, _, changed := r.events.State()
	if offset >= end {
		select {
		case <-changed:
		case <-r.done:
		case <-time.After(timeout):
		case <-cancelled:
		}
	}
	if end-offset < batchBytes {
		select {
		case <-r.done:
		case <-time.After(linger):
		}
	}
	isDone := process.IsClosed(r.done)
	end, _, _ = r.events.State()
	for whole := 0; offset < end; {
		offset = r.events.Read(offset, func(_ output.Kind, _ int64, data []byte) { lines = append(lines, data...) })
		if whole = bytes.LastIndexByte(lines, '\n') + 1; whole >= batchBytes || offset >= end && whole > 0 {
			offset, lines = offset-int64(len(lines)-whole), lines[:whole]
			break
		}
	}
	progress = Progress{Tally: r.journal.Tally(), Offset: offset}
	if isDone && offset >= end {
		progress.Exit = r.Process.Info().Exit
	}
	return progress, lines
}

// Testimony mirrors GuestTestimony in protocol/run-watch.ts: what hostd has seen of a request.
type Testimony struct {
	Event Event `json:"event"`
	// The request that has ended, or 0 for one that begins.
	Step     int    `json:"step"`
	Identity string `json:"identity"`
	Title    string `json:"title"`
	// Why the network policy refused it.
	Denial string `json:"denial"`
}

func (r *Run) Witness(t Testimony) Verdict {
	if t.Step == 0 {
		return r.journal.Take(Step{Event: t.Event, Counter: requests, Identity: t.Identity, Title: t.Title})
	}
	var finding Finding
	if t.Event["step"] = t.Step; t.Denial != "" {
		finding = Finding{Guardrail: "network", Step: t.Step, Reason: t.Denial}
	}
	r.journal.Add(t.Event, finding)
	return Verdict{}
}

// Close ends the watching of a run that is over, and reports what it has changed. It may be repeated.
func (r *Run) Close(report compare.Report) (isTruncated bool, err error) {
	<-r.done
	r.journal.Seal()
	return r.changes.IsTruncated, r.changes.Report(report)
}
