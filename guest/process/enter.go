package process

import (
	"fmt"
	"os"
	"syscall"
)

// Go stops a whole processor from a fork until the child's exec, and the collector waits for that processor. A child
// that touched a drive in between would wait for the agent, and the agent for it. So the child first runs this very
// program, which then enters the folder and runs the command.
const enterName = "catnap-enter"

// Helper is a name under which this program starts in a command's place, as root and with the socket as descriptor 3.
type Helper struct {
	Name   string
	Socket uintptr
}

func (l launch) through(name string) (launch, error) {
	const mayExecute = 1
	program := l.path
	if program[0] != '/' {
		program = l.cwd + "/" + program
	}
	if err := syscall.Access(program, mayExecute); err != nil {
		return l, l.explain(err)
	}
	l.argv = append([]string{name, l.cwd, l.path}, l.argv...)
	l.path, l.cwd = "/proc/self/exe", "/"
	return l, nil
}

// EnterIfAsked returns only in the agent itself.
func EnterIfAsked() { BecomeCommand(enterName, func() error { return nil }) }

// BecomeCommand returns unless this program was started under the name.
func BecomeCommand(name string, prepare func() error) {
	const cannotExecute = 126 // as a shell has it
	if len(os.Args) < 4 || os.Args[0] != name {
		return
	}
	err := prepare()
	if err == nil {
		err = syscall.Chdir(os.Args[1])
	}
	if err == nil {
		err = syscall.Exec(os.Args[2], os.Args[3:], os.Environ())
	}
	fmt.Fprintf(os.Stderr, "cannot start %q in %q: %v\n", os.Args[2], os.Args[1], err)
	os.Exit(cannotExecute)
}
