package runs

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"strings"

	"catnap/guest/files"
)

// Between a program and one that it starts there may be subshells, which start nothing themselves.
const maxSubshells = 8

// call is what tells one start of a program from another.
type call struct {
	identity string
	stdin    string
	// It is given input that cannot be seen, by a pipe or a here-document.
	isFed bool
}

// parentOf is 0 for a process that has ended.
func parentOf(pid int32) (parent int32) {
	status, _ := os.ReadFile(procOf(pid) + "/stat")
	var state string
	_, _ = fmt.Sscan(string(status[bytes.LastIndexByte(status, ')')+1:]), &state, &parent)
	return parent
}

func (o *observer) starterOf(pid int32) call {
	for range maxSubshells {
		if p, isKnown := o.running[pid]; isKnown {
			return p.call
		}
		pid = parentOf(pid)
	}
	return call{}
}

// callOf includes the call that started it, so the helpers that two different commands both start are no repeat.
func (o *observer) callOf(c *caller, words []string) call {
	starter, stdin := o.starterOf(c.pid), c.link("/fd/0")
	isGone := func(path string) bool { return strings.HasSuffix(path, " (deleted)") }
	for _, path := range [...]string{stdin, c.link("/fd/1")} {
		if !files.IsWithin(path, o.workspace) || isGone(path) {
			path = ""
		}
		words = append(words, path)
	}
	sum := sha256.Sum256([]byte(starter.identity + strings.Join(words, "\x00")))
	isPiped := strings.HasPrefix(stdin, "pipe:") || isGone(stdin)
	isFed := isPiped && stdin != starter.stdin && starter.identity != "" || stdin == starter.stdin && starter.isFed
	return call{identity: string(sum[:]), stdin: stdin, isFed: isFed}
}
