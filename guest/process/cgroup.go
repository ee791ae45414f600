package process

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// All user code lives below this cgroup, whose limits leave the agent room to answer.
	commandsCgroup    = "/sys/fs/cgroup/commands"
	agentReserveBytes = 32 << 20
	maxSpareCgroups   = 4
	// After a kill, the time that a tree gets to die before the caller hears of it.
	killWait = 5 * time.Second
)

// cgroup holds one command and all its descendants, whatever session they join.
type cgroup struct {
	path     string
	folder   int
	oomKills int
	killed   atomic.Bool
}

// cgroups reuses empty cgroups, because making one takes longer than a small command.
type cgroups struct {
	freezer         *os.File
	isFrozen        bool
	tasksPerCommand int

	mutex    sync.Mutex
	made     int
	spare    []*cgroup
	occupied []*cgroup // the command ended, and processes that it started live on
	held     []string  // nil unless a fork's hook is due
}

func writeValue(path string, value any) error {
	return os.WriteFile(path, fmt.Append(nil, value), 0)
}

// readField returns the number after a key in a kernel file, or 0.
func readField(path, key string) int {
	text, _ := os.ReadFile(path) // root in the guest may have removed the cgroup; it then counts as empty
	fields := bytes.Fields(text)
	for i := 0; i+1 < len(fields); i++ {
		if string(fields[i]) == key {
			value, _ := strconv.Atoi(string(fields[i+1]))
			return value
		}
	}
	return 0
}

func newCgroups() (*cgroups, error) {
	availableBytes := readField("/proc/meminfo", "MemAvailable:") << 10
	// The kernel allows one thread per 128 KiB of memory; commands get half of that.
	tasks := min(availableBytes/(256<<10), 30000)
	if err := errors.Join(
		writeValue("/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids +cpu"),
		os.Mkdir(commandsCgroup, 0o755),
		writeValue(commandsCgroup+"/cgroup.subtree_control", "+memory +pids"),
		writeValue(commandsCgroup+"/memory.max", availableBytes-agentReserveBytes),
		writeValue(commandsCgroup+"/pids.max", tasks),
	); err != nil {
		return nil, err
	}
	freezer, err := os.OpenFile(commandsCgroup+"/cgroup.freeze", os.O_WRONLY, 0)
	return &cgroups{freezer: freezer, tasksPerCommand: tasks * 3 / 4}, err
}

func isKnownEmpty(path string) bool {
	events, _ := os.ReadFile(path + "/cgroup.events") // after a failure nothing is known
	return bytes.HasPrefix(events, []byte("populated 0\n"))
}

// setFrozen leaves an empty cgroup alone, which spares the next wake its thaw. The caller keeps new commands out.
func (c *cgroups) setFrozen(frozen bool) error {
	if frozen == c.isFrozen || frozen && isKnownEmpty(commandsCgroup) {
		return nil
	}
	c.isFrozen = frozen
	value := "0"
	if frozen {
		value = "1"
	}
	_, err := c.freezer.WriteAt([]byte(value), 0)
	return err
}

// holdExisting freezes, each by itself, the cgroups that have processes now, or lets those go on.
func (c *cgroups) holdExisting(hold bool) (err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if hold == (c.held != nil) {
		return nil
	}
	if !hold {
		for _, path := range c.held {
			_ = writeValue(path+"/cgroup.freeze", 0) // it may have been emptied and removed
		}
		c.held = nil
		return nil
	}
	c.held = []string{}
	// Containers have cgroups here too.
	paths, _ := filepath.Glob(commandsCgroup + "/*/cgroup.events") // fails only for a malformed pattern
	for _, events := range paths {
		if path := filepath.Dir(events); (&cgroup{path: path}).isPopulated() {
			c.held = append(c.held, path)
			err = errors.Join(err, writeValue(path+"/cgroup.freeze", 1))
		}
	}
	return err
}

func (c *cgroups) take() (*cgroup, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if last := len(c.spare) - 1; last >= 0 {
		group := c.spare[last]
		c.spare = c.spare[:last]
		return group, nil
	}
	c.removeVacated()
	c.made++
	path := commandsCgroup + "/" + strconv.Itoa(c.made)
	if err := os.Mkdir(path, 0o755); err != nil {
		return nil, err
	}
	group := &cgroup{path: path}
	err := writeValue(path+"/pids.max", c.tasksPerCommand)
	if err == nil {
		group.folder, err = syscall.Open(path, syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	}
	if err != nil {
		return nil, errors.Join(err, syscall.Rmdir(path))
	}
	return group, nil
}

// release reports whether the cgroup is empty, after which its last user must not touch it.
func (c *cgroups) release(group *cgroup) (isEmpty bool) {
	isEmpty = !group.isPopulated()
	reusable := isEmpty && !group.killed.Load()
	if reusable {
		group.oomKills = group.countOOMKills()
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if reusable && len(c.spare) < maxSpareCgroups && !slices.Contains(c.held, group.path) {
		c.spare = append(c.spare, group)
	} else {
		syscall.Close(group.folder)
		c.occupied = append(c.occupied, group)
	}
	return isEmpty
}

func (c *cgroups) removeVacated() {
	remaining := c.occupied[:0]
	for _, group := range c.occupied {
		if syscall.Rmdir(group.path) == syscall.EBUSY {
			remaining = append(remaining, group)
		}
	}
	c.occupied = remaining
}

func (g *cgroup) isPopulated() bool { return readField(g.path+"/cgroup.events", "populated") == 1 }

func (g *cgroup) countOOMKills() int { return readField(g.path+"/memory.events", "oom_kill") }

func (g *cgroup) pids() (pids []int) {
	text, _ := os.ReadFile(g.path + "/cgroup.procs") // a cgroup that is gone has none
	for _, field := range bytes.Fields(text) {
		if pid, _ := strconv.Atoi(string(field)); pid > 1 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// signal fails only for what has ended already. SIGKILL alone also reaches a child that is being forked.
func (g *cgroup) signal(signal syscall.Signal) {
	if signal == syscall.SIGKILL {
		g.killed.Store(true)
		_ = writeValue(g.path+"/cgroup.kill", 1)
		return
	}
	for _, pid := range g.pids() {
		_ = syscall.Kill(pid, signal)
	}
}

func (g *cgroup) awaitEmpty() {
	for start := time.Now(); g.isPopulated() && time.Since(start) < killWait; {
		time.Sleep(5 * time.Millisecond)
	}
}
