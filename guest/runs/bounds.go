package runs

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"catnap/guest/account"
	"catnap/guest/fault"
	"catnap/guest/files"
	"catnap/guest/output"
)

// bounds says what a run may write and start. Its paths have no symbolic links.
type bounds struct {
	// Nil if all is writable.
	writable []string
	// Nil if all are allowed.
	tools []string
	// The files of the tools that are given by their paths.
	toolPaths []string
	maySudo   bool
}

func newBounds(s Settings, owner account.Account, workspace string, sudo bool) (b bounds, err error) {
	owner.Folder = workspace
	b = bounds{tools: s.AllowedTools, maySudo: sudo || owner.UID == 0}
	for _, tool := range s.AllowedTools {
		if strings.Contains(tool, "/") {
			b.toolPaths = append(b.toolPaths, owner.Resolve(tool))
		}
	}
	if s.WritablePaths == nil && sudo {
		return b, nil
	}
	b.writable = []string{realPath(s.Folder)}
	for _, path := range s.WritablePaths {
		real := realPath(owner.Resolve(path))
		if real == "" {
			return b, fault.New(fault.Invalid, "guardrails.writablePaths: the sandbox has no %q", owner.Resolve(path))
		}
		b.writable = append(b.writable, real)
	}
	if s.WritablePaths == nil {
		for _, path := range append([]string{workspace, owner.Home, "/tmp", "/var/tmp"}, s.Mounts...) {
			if real := realPath(path); real != "" && real != "/" {
				b.writable = append(b.writable, real)
			}
		}
	}
	if slices.Contains(b.writable, "/") {
		b.writable = nil
	}
	return b, nil
}

func (b bounds) isWritable(path string) bool {
	return b.writable == nil || slices.ContainsFunc(b.writable, func(folder string) bool { return files.IsWithin(path, folder) })
}

// isIncidental is true of the caches that programs try to write while they read, and do without.
func isIncidental(path string) bool {
	return strings.Contains(path+"/", "/__pycache__/") || files.IsWithin(path, "/var/cache/fontconfig") ||
		strings.HasSuffix(path, "/.git/index.lock")
}

func (b bounds) againstWriting(path string) Finding {
	if b.isWritable(path) {
		return Finding{}
	}
	reason := fmt.Sprintf("It tried to change %s, which is outside the writable paths: %s.", output.Shorten(path, 500), strings.Join(b.writable, ", "))
	return Finding{Guardrail: "writablePaths", Reason: reason}
}

// againstStarting takes a program by the name that it was started under, and by the file that this leads to.
// A bare name in the list does not cover a file that the run could have put there itself.
func (b bounds) againstStarting(named, file string) Finding {
	name := filepath.Base(named)
	if !b.maySudo && slices.Contains([]string{"sudo", "su", "doas", "pkexec"}, filepath.Base(file)) {
		return Finding{Guardrail: "sudo", Reason: fmt.Sprintf("It tried to start %s, and the run has no sudo.", name)}
	}
	isOwn := b.writable != nil && (b.isWritable(named) || b.isWritable(file))
	isListed := slices.ContainsFunc(b.toolPaths, func(path string) bool { return realPath(path) == file })
	if b.tools == nil || isListed || !isOwn && slices.Contains(b.tools, name) {
		return Finding{}
	}
	reason := fmt.Sprintf("It tried to start %s, which is not among allowedTools.", output.Shorten(named, 500))
	if slices.Contains(b.tools, name) {
		reason += " A program in a writable folder must be listed by its path."
	}
	return Finding{Guardrail: "allowedTools", Reason: reason}
}

func (b bounds) againstReporting(tool string) Finding {
	if b.tools == nil || slices.Contains(b.tools, tool) {
		return Finding{}
	}
	return Finding{Guardrail: "allowedTools", Reason: fmt.Sprintf("It reported a call of %q, which is not among allowedTools.", tool)}
}
