package runs

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"catnap/guest/account"
	"catnap/guest/process"
)

// A run's command begins as this very program, and as root. It confines itself, hands the agent the descriptor on
// which its system calls will wait, and becomes the command.
const confinerName = "catnap-confine"

// The confiner's end of its socket to the agent.
const confinerSocket = 3

type confinement struct {
	Owner account.Account
	// Nil if all is writable.
	Writable []string
}

// ConfineIfAsked returns only in the agent itself. It must run on the main thread, since each step is for one thread.
func ConfineIfAsked() {
	process.BecomeCommand(confinerName, func() error {
		socket := os.NewFile(confinerSocket, "agent")
		defer socket.Close()
		var c confinement
		if err := json.NewDecoder(socket).Decode(&c); err != nil {
			return err
		}
		if err := restrictWrites(c.Writable); err != nil {
			return fmt.Errorf("Landlock: %w", err)
		}
		if err := handOverCalls(); err != nil {
			return fmt.Errorf("seccomp: %w", err)
		}
		return becomeUser(c.Owner)
	})
}

func orNil(_, _ uintptr, errno syscall.Errno) error {
	if errno != 0 {
		return errno
	}
	return nil
}

// Block devices are left out, since root could write any file through one.
var devices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm", "/proc"}

func restrictWrites(writable []string) error {
	if writable == nil {
		return nil
	}
	const (
		createRuleset, addRule, restrictSelf = 444, 445, 446
		pathBeneath                          = 1
		// Writing and truncating.
		ofFiles = 1<<1 | 1<<14
		// Removing, making each type of file, and moving between folders.
		ofFolders = ofFiles | 0x3ff<<4
	)
	handled := uint64(ofFolders)
	ruleset, _, errno := syscall.RawSyscall(createRuleset, uintptr(unsafe.Pointer(&handled)), unsafe.Sizeof(handled), 0)
	if errno != 0 {
		return errno
	}
	for _, path := range append(writable, devices...) {
		descriptor, err := syscall.Open(path, openPath|syscall.O_CLOEXEC, 0)
		if err != nil {
			continue // What is not there cannot be written.
		}
		rule := struct {
			access uint64
			parent int32
		}{ofFiles, int32(descriptor)}
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			rule.access = ofFolders
		}
		if err := orNil(syscall.RawSyscall6(addRule, ruleset, pathBeneath, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return orNil(syscall.RawSyscall(restrictSelf, ruleset, 0, 0))
}

func handOverCalls() error {
	const (
		setFilter                             = 1
		keepSpeculation, listen, waitKillable = 4, 8, 32
	)
	instructions := filter()
	program := syscall.SockFprog{Len: uint16(len(instructions)), Filter: &instructions[0]}
	listener, _, errno := syscall.RawSyscall(sysSeccomp, setFilter, keepSpeculation|listen|waitKillable, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	return syscall.Sendmsg(confinerSocket, []byte{0}, syscall.UnixRights(int(listener)), nil, 0)
}

func becomeUser(owner account.Account) error {
	groups := append(owner.Groups, 0) // so that there is an address
	return errors.Join(
		orNil(syscall.RawSyscall(syscall.SYS_SETGROUPS, uintptr(len(owner.Groups)), uintptr(unsafe.Pointer(&groups[0])), 0)),
		orNil(syscall.RawSyscall(syscall.SYS_SETGID, uintptr(owner.GID), 0, 0)),
		orNil(syscall.RawSyscall(syscall.SYS_SETUID, uintptr(owner.UID), 0, 0)),
	)
}

// meetConfiner is the agent's side. It closes the socket, and fails if the confiner has ended.
func meetConfiner(socket int, c confinement) (listener int, err error) {
	file := os.NewFile(uintptr(socket), "confiner")
	defer file.Close()
	if err := json.NewEncoder(file).Encode(c); err != nil {
		return 0, err
	}
	control, length := make([]byte, syscall.CmsgSpace(4)), 0
	for err = syscall.EINTR; err == syscall.EINTR; {
		_, length, _, _, err = syscall.Recvmsg(socket, make([]byte, 1), control, syscall.MSG_CMSG_CLOEXEC)
	}
	messages, _ := syscall.ParseSocketControlMessage(control[:max(0, length)]) // after a failure there are none
	if len(messages) == 0 {
		return 0, errors.Join(errors.New("the confiner has ended"), err)
	}
	descriptors, err := syscall.ParseUnixRights(&messages[0])
	if err != nil {
		return 0, err
	}
	return descriptors[0], nil
}
