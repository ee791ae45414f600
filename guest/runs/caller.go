package runs

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"catnap/guest/files"
)

const (
	pageBytes = 4096
	// Of all of a program's arguments, as far as they tell one call from another.
	maxArgvBytes = 256 << 10
	maxArguments = 1000
	maxLinks     = 8
)

// caller is a thread that waits in a system call. It mirrors the kernel's seccomp_notif.
type caller struct {
	id        uint64
	pid       int32
	_         uint32
	number    uint32
	_         [3]uint32
	arguments [6]uint64
}

// read gives fewer bytes if the memory ends, and none if the thread has.
func (c *caller) read(address uint64, buffer []byte) []byte {
	const readOtherProcess = 310
	local := syscall.Iovec{Base: &buffer[0], Len: uint64(len(buffer))}
	remote := [2]uint64{address, local.Len}
	count, _, errno := syscall.Syscall6(readOtherProcess, uintptr(c.pid), uintptr(unsafe.Pointer(&local)), 1, uintptr(unsafe.Pointer(&remote)), 1, 0)
	if errno != 0 {
		return nil
	}
	return buffer[:count]
}

func (c *caller) word(address uint64) uint64 {
	if data := c.read(address, make([]byte, 8)); len(data) == 8 {
		return binary.LittleEndian.Uint64(data)
	}
	return 0
}

func (c *caller) text(address uint64, maxBytes int) string {
	var text []byte
	for size := uint64(256); len(text) < maxBytes; size = pageBytes {
		piece := c.read(address, make([]byte, min(size, pageBytes-address%pageBytes)))
		piece, _, hasEnded := bytes.Cut(piece, []byte{0})
		if text, address = append(text, piece...), address+uint64(len(piece)); hasEnded || len(piece) == 0 {
			break
		}
	}
	return string(text)
}

func (c *caller) argv(address uint64) (argv []string) {
	for room := maxArgvBytes; room > 0 && len(argv) < maxArguments; address += 8 {
		pointer := c.word(address)
		if pointer == 0 {
			break
		}
		argv = append(argv, c.text(pointer, room))
		room -= len(argv[len(argv)-1])
	}
	return argv
}

func procOf(pid int32) string { return "/proc/" + strconv.Itoa(int(pid)) }

func (c *caller) proc() string { return procOf(c.pid) }

// link reads one such as "/cwd". It is empty for a descriptor that is closed, and once the caller has been killed.
func (c *caller) link(name string) string {
	target, _ := os.Readlink(c.proc() + name)
	return target
}

var ownNames = [][2]string{
	{"/proc/self", ""}, {"/proc/thread-self", ""}, {"/dev/fd", "/fd"},
	{"/dev/stdin", "/fd/0"}, {"/dev/stdout", "/fd/1"}, {"/dev/stderr", "/fd/2"},
}

// path names the same file for the agent as the call's arguments do for the caller.
func (c *caller) path(at place) string {
	const workingFolder = -100
	path := ""
	if at.path != none {
		path = c.text(c.arguments[at.path], syscall.PathMax)
	}
	if strings.HasPrefix(path, "/") {
		for _, names := range ownNames {
			if files.IsWithin(path, names[0]) {
				return c.proc() + names[1] + path[len(names[0]):]
			}
		}
		return path
	}
	folder := "/cwd/"
	if at.folder != none && int32(c.arguments[at.folder]) != workingFolder {
		folder = "/fd/" + strconv.Itoa(int(int32(c.arguments[at.folder]))) + "/"
	}
	return strings.TrimSuffix(c.proc()+folder+path, "/")
}

// realPath is empty for what does not exist, or is in no folder, as a pipe is.
func realPath(path string) string {
	descriptor, err := syscall.Open(path, openPath|syscall.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer syscall.Close(descriptor)
	real, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(descriptor)) // after a failure it is empty
	if !strings.HasPrefix(real, "/") {
		return ""
	}
	return real
}

// realName is where a name is or would be made, without following it. It is empty if its folder does not exist.
func realName(path string) string {
	folder, name := filepath.Split(strings.TrimRight(path, "/"))
	if folder = realPath(folder); folder == "" {
		return ""
	}
	return filepath.Join(folder, name)
}

// realTarget is the file that an open would write or make.
func realTarget(path string) string {
	for range maxLinks {
		if real := realPath(path); real != "" {
			return real
		}
		path = realName(path)
		link, err := os.Readlink(path)
		if err != nil {
			return path
		}
		if !filepath.IsAbs(link) {
			link = filepath.Dir(path) + "/" + link
		}
		path = link
	}
	return ""
}

func exists(path string) bool {
	var status syscall.Stat_t
	return syscall.Lstat(path, &status) == nil
}
