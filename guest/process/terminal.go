package process

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unsafe"
)

type Size struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

var shells = []string{"bash", "sh", "dash", "ash", "ksh", "zsh", "fish"}

type terminal struct {
	master *os.File
	// Held until the process ends, so that the master does not fail while no program has the terminal open.
	slave int
}

func control(descriptor, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, descriptor, request, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}

// openTerminal sets the size before any program can ask for it.
func openTerminal(size Size, uid uint32) (*terminal, error) {
	const flags, openPeer, utf8Input = syscall.O_RDWR | syscall.O_NOCTTY | syscall.O_CLOEXEC, 0x5441, 0x4000
	master, err := syscall.Open("/dev/ptmx", flags|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	t := &terminal{master: os.NewFile(uintptr(master), "terminal"), slave: -1}
	var unlocked int32
	if err = t.control(syscall.TIOCSPTLCK, unsafe.Pointer(&unlocked)); err == nil {
		slave, _, errno := syscall.Syscall(syscall.SYS_IOCTL, uintptr(master), openPeer, flags)
		if t.slave = int(slave); errno != 0 {
			err = errno
		}
	}
	if err == nil {
		var modes syscall.Termios
		err = t.control(syscall.TCGETS, unsafe.Pointer(&modes))
		modes.Iflag |= utf8Input
		err = errors.Join(err, t.control(syscall.TCSETS, unsafe.Pointer(&modes)), t.resize(size), syscall.Fchown(t.slave, int(uid), -1))
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

func (t *terminal) control(request uintptr, argument unsafe.Pointer) (err error) {
	connection, err := t.master.SyscallConn()
	if err != nil {
		return err
	}
	if closed := connection.Control(func(descriptor uintptr) { err = control(descriptor, request, argument) }); closed != nil {
		return closed
	}
	return err
}

func (t *terminal) resize(size Size) error {
	window := [4]uint16{size.Rows, size.Cols}
	return t.control(syscall.TIOCSWINSZ, unsafe.Pointer(&window))
}

// close hangs up on whatever still has the terminal.
func (t *terminal) close() {
	syscall.Close(t.slave)
	t.master.Close()
}

// hasForegroundJob reports whether any of these processes, other than a shell, is in the foreground.
func (t *terminal) hasForegroundJob(pids []int) bool {
	var foreground int32
	if t.control(syscall.TIOCGPGRP, unsafe.Pointer(&foreground)) != nil {
		return false
	}
	return slices.ContainsFunc(pids, func(pid int) bool {
		if group, err := syscall.Getpgid(pid); err != nil || group != int(foreground) {
			return false
		}
		name, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/comm")
		return err == nil && !slices.Contains(shells, strings.TrimSpace(string(name)))
	})
}
