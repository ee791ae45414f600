// Package files reads and writes the guest's files for hostd.
package files

import (
	"runtime"
	"syscall"
	"unsafe"

	"catnap/guest/account"
)

// Target names a file and the user on whose behalf it is touched.
type Target struct {
	Path string `json:"path"`
	User string `json:"user"`
	// A user with sudo could reach any file anyway, so permissions are checked only without it.
	Sudo bool `json:"sudo"`
}

// With runs work with the resolved path and the permissions that the target has.
func (t Target) With(work func(path string, owner account.Account) error) error {
	owner, err := account.Lookup(t.User)
	if err != nil {
		return err
	}
	if t.Sudo || owner.UID == 0 {
		return work(owner.Resolve(t.Path), owner)
	}
	done := make(chan error)
	go func() {
		// Never unlocked, so that the thread ends with the goroutine and its identity goes with it.
		runtime.LockOSThread()
		if err := assume(owner); err != nil {
			done <- err
			return
		}
		done <- work(owner.Resolve(t.Path), owner)
	}()
	return <-done
}

// assume changes this thread alone; the wrappers in package syscall would change them all.
func assume(owner account.Account) error {
	groups := append([]uint32{owner.GID}, owner.Groups...)
	if _, _, errno := syscall.RawSyscall(syscall.SYS_SETGROUPS, uintptr(len(groups)), uintptr(unsafe.Pointer(&groups[0])), 0); errno != 0 {
		return errno
	}
	syscall.RawSyscall(syscall.SYS_SETFSGID, uintptr(owner.GID), 0, 0)
	syscall.RawSyscall(syscall.SYS_SETFSUID, uintptr(owner.UID), 0, 0)
	return nil
}
