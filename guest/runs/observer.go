package runs

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"catnap/guest/files"
	"catnap/guest/output"
)

const (
	// Of each of the three kinds of event about files.
	maxFileEvents = 10_000
	maxBulkEvents = 500
	maxShownArgv  = 8 << 10
)

type program struct {
	step    int
	started time.Time
	call    call
}

// observer turns system calls into steps. One goroutine uses it.
type observer struct {
	journal   *Journal
	bounds    bounds
	workspace string
	// The run's own folder, which is no part of the workspace.
	folder  string
	changes *Changes

	hasBegun bool
	running  map[int32]program
	// The paths that have had an event.
	seen map[eventClass]map[string]bool
}

// Each has a limit of its own, so that installing packages leaves room for the agent's own edits.
type eventClass struct {
	kind   string
	isBulk bool
}

func (o *observer) allows(c *caller) bool {
	call := watchedCalls[c.number]
	path := c.path(call.places[0])
	switch call.action {
	case executes:
		return o.start(c, path, c.arguments[call.extra])
	case opens:
		return o.open(c, path, call)
	case makes:
		name := realName(path)
		return exists(name) || o.change(c, "file.written", name)
	case alters, altersName:
		takesLink := call.action == altersName || call.extra != none && c.arguments[call.extra]&noFollow != 0
		if name := realName(path); takesLink && !files.IsWithin(name, "/proc") {
			return !exists(name) || o.change(c, "file.written", name)
		}
		return o.change(c, "file.written", realPath(path))
	case removes:
		name := realName(path)
		return !exists(name) || o.change(c, "file.removed", name)
	}
	from, to := realName(path), realName(c.path(call.places[1]))
	if !exists(from) || to == "" {
		return true
	}
	if !o.change(c, "file.removed", from) || !o.change(c, "file.written", to) {
		return false
	}
	o.changes.NoteBelow(from, to)
	return true
}

func (o *observer) open(c *caller, path string, call systemCall) bool {
	flags := uint64(syscall.O_CREAT | syscall.O_WRONLY)
	if call.extra != none {
		flags = c.arguments[call.extra]
	}
	if c.number == sysOpenat2 {
		flags = c.word(flags)
	}
	switch {
	case flags&(syscall.O_DIRECTORY|openPath) != 0:
	case flags&syscall.O_CREAT != 0 && flags&syscall.O_EXCL != 0:
		name := realName(path)
		return exists(name) || o.change(c, "file.written", name)
	case flags&syscall.O_CREAT != 0:
		return o.change(c, "file.written", realTarget(path))
	case flags&(syscall.O_ACCMODE|syscall.O_TRUNC) != 0:
		return o.change(c, "file.written", realPath(path))
	// Most reads are of the system's files by their whole paths, and are passed over without a look-up.
	case files.IsWithin(path, o.workspace) || files.IsWithin(path, c.proc()):
		if real := realPath(path); o.isNews("file.read", real) {
			return !o.journal.Take(Step{Event: Event{"type": "file.read", "path": real, "pid": c.pid}}).IsRefusal()
		}
	}
	return true
}

// Their files say what a tool did, and not what the agent did. Of .git, changes to the hooks and the configuration do count.
func isNoise(kind, path string) bool {
	has := func(name string) bool { return strings.Contains(path+"/", "/"+name+"/") }
	isSetting := kind != "file.read" && (has(".git/hooks") || has(".git/config"))
	return has("__pycache__") || has(".git") && !isSetting || has("node_modules") && kind == "file.read"
}

func (o *observer) isNews(kind, path string) bool {
	if !files.IsWithin(path, o.workspace) || files.IsWithin(path, o.folder) || isNoise(kind, path) {
		return false
	}
	class, limit := eventClass{kind, isBulk(path, o.workspace)}, maxFileEvents
	if class.isBulk {
		limit = maxBulkEvents
	}
	if o.seen[class] == nil {
		o.seen[class] = map[string]bool{}
	}
	seen := o.seen[class]
	if seen[path] || len(seen) > limit {
		return false
	}
	if seen[path] = true; len(seen) > limit {
		o.journal.Add(Event{"type": "trace.gap", "of": kind, "from": path}, Finding{})
	}
	return len(seen) <= limit
}

// change takes an empty path for a call that is about to fail by itself.
func (o *observer) change(c *caller, kind, path string) bool {
	if path == "" || files.IsWithin(path, "/dev") || files.IsWithin(path, "/proc") || strings.HasSuffix(path, " (deleted)") {
		return true
	}
	objection := o.bounds.againstWriting(path)
	if objection.Guardrail != "" && isIncidental(path) {
		return false
	}
	if objection.Guardrail == "" {
		if o.changes.Note(path); !o.isNews(kind, path) {
			return true
		}
	}
	return !o.journal.Take(Step{Event: Event{"type": kind, "path": path, "pid": c.pid}, Objection: objection}).IsRefusal()
}

func shownArgv(argv []string) []string {
	shown, room := []string{}, maxShownArgv
	for _, argument := range argv {
		if room <= 0 {
			return append(shown, "…")
		}
		shown, room = append(shown, output.Shorten(argument, room)), room-len(argument)-3
	}
	return shown
}

func (o *observer) start(c *caller, path string, argvAddress uint64) bool {
	// A search of PATH tries each folder in turn.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
		return true
	}
	named, file, argv := realName(path), realPath(path), c.argv(argvAddress)
	if files.IsWithin(named, "/proc") {
		named = file
	}
	cwd, made := c.link("/cwd"), call{}
	if o.journal.rules.MaxRepeats > 0 {
		made = o.callOf(c, append([]string{cwd, file}, argv...))
	}
	step := Step{Event: Event{"type": "program", "path": named, "argv": shownArgv(argv), "cwd": cwd, "pid": c.pid}}
	// The first is the run's own command.
	if o.hasBegun {
		step.Counter, step.Objection = calls, o.bounds.againstStarting(named, file)
		// Without its arguments, which may hold a secret. The step has them.
		step.Title = "The command `" + filepath.Base(named) + "`"
		if !made.isFed {
			step.Identity = made.identity
		}
	}
	o.hasBegun = true
	verdict := o.journal.Take(step)
	if !verdict.IsRefusal() {
		o.end(c.pid, Event{"replacedBy": verdict.Step})
		o.running[c.pid] = program{verdict.Step, time.Now(), made}
	}
	return !verdict.IsRefusal()
}

func (o *observer) end(pid int32, event Event) {
	if p, isKnown := o.running[pid]; isKnown {
		delete(o.running, pid)
		event["type"], event["step"], event["durationMs"] = "program.ended", p.step, time.Since(p.started).Milliseconds()
		o.journal.Add(event, Finding{})
	}
}

func (o *observer) ended(pid int32, status syscall.WaitStatus) {
	if status.Signaled() {
		o.end(pid, Event{"exitCode": nil, "signal": int(status.Signal())})
	} else {
		o.end(pid, Event{"exitCode": status.ExitStatus(), "signal": nil})
	}
}
