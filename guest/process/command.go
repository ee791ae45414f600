package process

import (
	"cmp"
	"crypto/rand"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"catnap/guest/account"
	"catnap/guest/boot"
	"catnap/guest/fault"
	"catnap/guest/output"
)

// Command has a Script for the shell, or an Argv that is run as it is, or else is the shell itself.
type Command struct {
	ID         string            `json:"id"`
	Script     string            `json:"script"`
	Argv       []string          `json:"argv"`
	Cwd        string            `json:"cwd"`
	Env        map[string]string `json:"env"`
	User       string            `json:"user"`
	Sudo       bool              `json:"sudo"`
	TimeoutMs  int64             `json:"timeoutMs"`
	Pty        *Size             `json:"pty"`
	KeepAwake  bool              `json:"keepAwake"`
	Foreground bool              `json:"foreground"`
	OpenInput  bool              `json:"openInput"`
	// Note is kept for whoever lists it, while it runs.
	Note    string `json:"note"`
	Service string `json:"-"`
	IsExec  bool   `json:"-"`
	// Attached are descriptors that it gets from 1 on, in place of those whose output is kept.
	Attached []uintptr `json:"-"`
	Helper   *Helper   `json:"-"`
}

func NewID() string { return "pr" + strings.ToLower(rand.Text()[:20]) }

func (c Command) describe(user string, started time.Time) Info {
	const maxShownBytes = 500
	shown := output.Shorten(cmp.Or(c.Script, strings.Join(c.Argv, " ")), maxShownBytes)
	return Info{ID: c.ID, Cmd: shown, User: user, Service: c.Service, Pty: c.Pty, KeepAwake: c.KeepAwake, StartedAtMs: started.UnixMilli(), Note: c.Note}
}

const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

type launch struct {
	path, cwd string
	argv, env []string
	account   account.Account
}

// Environment lays each of the others over what all of a user's commands get.
func Environment(owner account.Account, others ...map[string]string) map[string]string {
	env := map[string]string{
		"PATH": owner.Resolve("~/.local/bin") + ":" + systemPath, "HOME": owner.Home,
		"USER": owner.Name, "LOGNAME": owner.Name, "LANG": "C.UTF-8",
	}
	maps.Copy(env, boot.TrustVariables)
	for _, other := range others {
		maps.Copy(env, other)
	}
	return env
}

func (c Command) prepare(imageEnv map[string]string) (l launch, err error) {
	if l.account, err = account.Lookup(c.User); err != nil {
		return l, err
	}
	l.cwd = l.account.Resolve(c.Cwd)
	if !hasKind(l.cwd, syscall.S_IFDIR) {
		if c.Cwd != "" {
			return l, fault.New(fault.Invalid, "cwd %q is not a folder in the sandbox", l.cwd)
		}
		l.cwd = "/"
	}
	var terminalEnv map[string]string
	if c.Pty != nil {
		terminalEnv = map[string]string{"TERM": "xterm-256color", "SHELL": findShell()}
	}
	env := Environment(l.account, terminalEnv, imageEnv, c.Env)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		l.env = append(l.env, name+"="+env[name])
	}
	if len(c.Argv) == 0 {
		if l.path = findShell(); l.path == "" {
			return l, fault.New(fault.Invalid, "the sandbox's image has no shell; give cmd as an array of a program and its arguments")
		}
		l.argv = []string{filepath.Base(l.path)}
		if c.Script != "" {
			l.argv = append(l.argv, "-c", "--", c.Script)
		}
		return l, nil
	}
	l.argv = c.Argv
	l.path, err = findProgram(c.Argv[0], env["PATH"], l.cwd)
	return l, err
}

func findShell() string {
	for _, path := range [...]string{"/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/bin/sh", "/busybox/sh"} {
		if hasKind(path, syscall.S_IFREG) {
			return path
		}
	}
	return ""
}

func hasKind(path string, kind uint32) bool {
	var status syscall.Stat_t
	return syscall.Stat(path, &status) == nil && status.Mode&syscall.S_IFMT == kind
}

func findProgram(name, searchPath, cwd string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for folder := range strings.SplitSeq(searchPath, ":") {
		if !strings.HasPrefix(folder, "/") {
			folder = cwd + "/" + folder
		}
		if info, err := os.Stat(folder + "/" + name); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return folder + "/" + name, nil
		}
	}
	return "", fault.New(fault.Invalid, "there is no program %q on the sandbox's PATH (%s)", name, searchPath)
}

func (l launch) explain(err error) error {
	code := fault.Invalid
	if errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EMFILE) {
		code = fault.Busy
	}
	return fault.New(code, "cannot start %q in %q as %s: %v", l.path, l.cwd, l.account.Name, err)
}
