// Package code runs cells of Python and JavaScript in contexts that keep their variables.
package code

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"catnap/guest/account"
	"catnap/guest/fault"
	"catnap/guest/output"
	"catnap/guest/process"
)

const (
	maxContexts = 32
	maxQueued   = 100
	// Of executions that have ended: those whose output is kept, its size, and those whose ids are.
	maxKept      = 200
	maxKeptBytes = 2 * maxEventsBytes
	maxKnown     = 8192
)

type ended struct {
	*Execution
	diskBytes int64
}

// Interpreter knows executions by their ids, so that a repeated request joins the first one.
type Interpreter struct {
	table    *process.Table
	imageEnv map[string]string
	newFile  func() (*os.File, error)
	// A file that lists the contexts, by which their loss is known after a boot.
	roster string
	clones atomic.Int64

	mutex    sync.Mutex
	contexts map[string]*context
	// One whose output is no longer kept is nil.
	executions map[string]*Execution
	kept       []ended
	keptBytes  int64
	forgotten  []string
}

type enrolled struct {
	Settings
	HasState bool `json:"hasState"`
}

const rosterFormat = 1

type rosterFile struct {
	Format   int                 `json:"format"`
	Contexts map[string]enrolled `json:"contexts"`
}

func NewInterpreter(table *process.Table, imageEnv map[string]string, newFile func() (*os.File, error), roster string) *Interpreter {
	i := &Interpreter{table: table, imageEnv: imageEnv, newFile: newFile, roster: roster, contexts: map[string]*context{}, executions: map[string]*Execution{}}
	var earlier rosterFile
	if text, err := os.ReadFile(roster); err == nil && json.Unmarshal(text, &earlier) == nil && earlier.Format == rosterFormat {
		for name, entry := range earlier.Contexts {
			i.contexts[name] = &context{name: name, Settings: entry.Settings, hasState: entry.HasState}
		}
	}
	return i
}

func (i *Interpreter) writeRoster() {
	entries := map[string]enrolled{}
	for name, c := range i.contexts {
		entries[name] = enrolled{c.Settings, c.hasState}
	}
	text, _ := json.Marshal(rosterFile{rosterFormat, entries}) // of plain values
	_ = os.WriteFile(i.roster, text, 0o600)                    // code must run on a full disk too
}

func (i *Interpreter) setState(c *context, hasState bool) {
	if c.hasState != hasState {
		c.hasState = hasState
		i.writeRoster()
	}
}

// open finds a cell's context, or starts it. One that does not say its language is in the context's, or else Python.
func (i *Interpreter) open(cell Cell) (*context, error) {
	name := cmp.Or(cell.Context, cell.Language, "python")
	if c := i.contexts[name]; c != nil && cmp.Or(cell.Language, c.Language) != c.Language {
		return nil, fault.New(fault.Invalid, "the context %q runs %s, not %s", name, c.Language, cell.Language)
	} else if c != nil {
		return c, nil
	}
	if len(i.contexts) >= maxContexts {
		return nil, fault.New(fault.Invalid, "the sandbox has %d contexts, which is its limit; delete one", maxContexts)
	}
	c := &context{name: name, Settings: Settings{Language: cmp.Or(cell.Language, "python"), Cwd: cell.Cwd, User: cell.User}}
	if _, isLasting := languages[name]; isLasting && cell.Language == "" {
		c.Language = name
	} else if isLasting && c.Language != name {
		return nil, fault.New(fault.Invalid, "the context %q is kept for that language", name)
	}
	if err := i.revive(c, cell); err != nil {
		return nil, err
	}
	i.contexts[name] = c
	return c, nil
}

// revive also replaces a kernel that a template started, if the sandbox has given up sudo since.
func (i *Interpreter) revive(c *context, cell Cell) error {
	if c.isAlive() && (c.hasState || c.sudo == cell.Sudo) {
		return nil
	}
	if c.isAlive() {
		c.kernel.kill()
	}
	cell.Language, cell.Cwd, cell.User = c.Language, c.Cwd, c.User
	k, err := startKernel(i.table, c.name, cell)
	if err == nil {
		c.kernel, c.sudo, c.clones, c.env = k, cell.Sudo, i.clones.Load(), i.environment(c, cell)
	}
	return err
}

func (i *Interpreter) environment(c *context, cell Cell) map[string]string {
	owner, err := account.Lookup(c.User)
	if err != nil {
		return c.env // The user has been removed since the kernel started.
	}
	return process.Environment(owner, i.imageEnv, cell.Env)
}

func (i *Interpreter) newExecution(id string, c *context, cell Cell) *Execution {
	return &Execution{ID: id, Context: c.name, cell: cell, events: output.NewLog(i.newFile), done: make(chan struct{}), interrupted: make(chan struct{}, 1)}
}

// Start queues the cell, unless its id is known.
func (i *Interpreter) Start(id string, cell Cell) (*Execution, error) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	if _, isKnown := i.executions[id]; isKnown {
		return i.find(id)
	}
	c, err := i.open(cell)
	if err != nil {
		return nil, err
	}
	if len(c.queue) >= maxQueued {
		return nil, fault.New(fault.Busy, "%d cells are waiting for the context %q, which is its limit", maxQueued, c.name)
	}
	execution := i.newExecution(id, c, cell)
	c.cells++
	i.executions[id], execution.Number = execution, c.cells
	if c.queue = append(c.queue, execution); len(c.queue) == 1 {
		go i.work(c)
	}
	return execution, nil
}

func (i *Interpreter) work(c *context) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	for len(c.queue) > 0 {
		execution, began := c.queue[0], time.Now()
		failure := i.perform(c, execution)
		c.queue = c.queue[1:]
		execution.end(failure, time.Since(began).Milliseconds())
		i.keep(execution)
	}
}

// perform lets go of the mutex while the cell runs.
func (i *Interpreter) perform(c *context, execution *Execution) *Failure {
	if len(execution.interrupted) > 0 || c.isGone {
		return notRun()
	}
	if loss := c.lossBetweenCells(); loss != nil {
		i.setState(c, false)
		return loss
	}
	if err := i.revive(c, execution.cell); err != nil {
		return &Failure{Name: "ContextDied", Message: "The context could not be started: " + err.Error()}
	}
	k, next := c.kernel, c.orderFor(execution.cell, i.environment(c, execution.cell), i.clones.Load())
	i.setState(c, true)
	i.mutex.Unlock()
	failure := k.run(execution, next)
	i.mutex.Lock()
	if c.isGone && failure != nil {
		return died(c.name, "it was deleted or restarted", "and the code did not finish.")
	}
	if failure != nil && failure.Name == "ContextDied" && !c.isAlive() {
		i.setState(c, false)
	}
	return failure
}

func (i *Interpreter) keep(execution *Execution) {
	last := ended{execution, execution.events.Shrink()}
	i.kept, i.keptBytes = append(i.kept, last), i.keptBytes+last.diskBytes
	for len(i.kept) > maxKept || i.keptBytes > maxKeptBytes {
		oldest := i.kept[0]
		oldest.events.Discard()
		i.kept, i.keptBytes = slices.Delete(i.kept, 0, 1), i.keptBytes-oldest.diskBytes
		i.executions[oldest.ID], i.forgotten = nil, append(i.forgotten, oldest.ID)
	}
	for ; len(i.forgotten) > maxKnown; i.forgotten = i.forgotten[1:] {
		delete(i.executions, i.forgotten[0])
	}
}

func (i *Interpreter) Find(id string) (*Execution, error) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	return i.find(id)
}

func (i *Interpreter) find(id string) (*Execution, error) {
	switch execution, isKnown := i.executions[id]; {
	case !isKnown:
		return nil, fault.New(fault.ExecutionNotFound, "the sandbox has no execution %q", id)
	case execution == nil:
		return nil, fault.New(fault.ResultExpired, "the code ran, but its output has made way for newer output")
	default:
		return execution, nil
	}
}

// Preload runs a template's code, which leaves the context as good as new.
func (i *Interpreter) Preload(cell Cell) error {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	c, err := i.open(cell)
	if err != nil {
		return err
	}
	execution := i.newExecution("", c, cell)
	defer execution.events.Discard()
	if failure := c.kernel.run(execution, order{Code: cell.Code}); failure != nil {
		return fault.New(fault.ServiceNotReady, "its %s context failed with %s: %s", cell.Language, failure.Name, failure.Message)
	}
	return nil
}

func (i *Interpreter) List() (statuses []Status) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	for _, name := range slices.Sorted(maps.Keys(i.contexts)) {
		statuses = append(statuses, i.contexts[name].status())
	}
	return statuses
}

func (i *Interpreter) require(name string) (*context, error) {
	if c := i.contexts[name]; c != nil {
		return c, nil
	}
	return nil, fault.New(fault.ContextNotFound, "the sandbox has no context %q", name)
}

// Reset starts a context afresh. What the cell leaves out stays as it was.
func (i *Interpreter) Reset(cell Cell) (Status, error) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	old := i.contexts[cell.Context]
	if old != nil {
		cell.Language, cell.Cwd, cell.User = cmp.Or(cell.Language, old.Language), cmp.Or(cell.Cwd, old.Cwd), cmp.Or(cell.User, old.User)
		delete(i.contexts, old.name)
	}
	c, err := i.open(cell)
	if err != nil && old != nil {
		i.contexts[old.name] = old
	}
	if err != nil {
		return Status{}, err
	}
	i.end(old)
	return c.status(), nil
}

func (i *Interpreter) Delete(name string) error {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	c, err := i.require(name)
	if err == nil {
		delete(i.contexts, name)
		i.end(c)
	}
	return err
}

// end takes one that is no longer listed, or nil.
func (i *Interpreter) end(c *context) {
	i.writeRoster()
	if c == nil {
		return
	}
	if c.isGone = true; c.kernel != nil {
		c.kernel.kill()
	}
}

// Interrupt stops the cell that is running, and leaves those that wait.
func (i *Interpreter) Interrupt(name string) (Status, error) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	c, err := i.require(name)
	if err != nil {
		return Status{}, err
	}
	if len(c.queue) > 0 {
		c.queue[0].Interrupt()
	}
	return c.status(), nil
}

// InterruptAll is for a snapshot whose cells have been answered elsewhere.
func (i *Interpreter) InterruptAll() {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	for _, c := range i.contexts {
		for _, execution := range c.queue {
			execution.Interrupt()
		}
	}
}

// NoteClone has each kernel reseed before its next cell.
func (i *Interpreter) NoteClone() { i.clones.Add(1) }
