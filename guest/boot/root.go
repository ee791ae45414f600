// Package boot turns the initramfs into a running system, and gives a clone its own time and identity.
package boot

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
	"unsafe"
)

const deviceWait = 60 * time.Second

// System is what the agent keeps from before it left the initramfs.
type System struct {
	Port *os.File
	// Disk is the writable filesystem under the overlay.
	Disk *os.File
}

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := syscall.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s: %w", m.target, err)
		}
	}
	return nil
}

const inert = syscall.MS_NOSUID | syscall.MS_NODEV | syscall.MS_NOEXEC

var kernelMounts = []mount{
	{"proc", "/proc", "proc", inert, ""},
	{"sysfs", "/sys", "sysfs", inert, ""},
	{"devtmpfs", "/dev", "devtmpfs", syscall.MS_NOSUID, ""},
}

func Start() (system System, err error) {
	steps := []func() error{
		func() error { return mountAll(kernelMounts...) },
		LoadModules,
		mountOverlay,
		func() (err error) { system.Disk, err = os.Open("/disk"); return },
		enterOverlay,
		raiseLoopback,
		func() (err error) { system.Port, err = openPort(); return },
		startCPUs,
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return system, err
		}
	}
	return system, nil
}

// LoadModules relies on the files' names being in the order of their dependencies.
func LoadModules() error {
	paths, err := filepath.Glob("/modules/*.ko")
	if err != nil {
		return err
	}
	for _, path := range paths {
		module, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		var noParameters byte
		if _, _, errno := syscall.Syscall(syscall.SYS_INIT_MODULE,
			uintptr(unsafe.Pointer(&module[0])), uintptr(len(module)), uintptr(unsafe.Pointer(&noParameters))); errno != 0 {
			return fmt.Errorf("load %s: %w", path, errno)
		}
	}
	return os.RemoveAll("/modules")
}

// findDevice waits for the device that has this value in a sysfs attribute, and returns its node.
func findDevice(attributePattern, value string) (string, error) {
	for start := time.Now(); time.Since(start) < deviceWait; time.Sleep(5 * time.Millisecond) {
		paths, _ := filepath.Glob(attributePattern) // fails only for a malformed pattern
		for _, path := range paths {
			if text, err := os.ReadFile(path); err == nil && strings.TrimSpace(string(text)) == value {
				return "/dev/" + filepath.Base(filepath.Dir(path)), nil
			}
		}
	}
	return "", fmt.Errorf("the device %q did not appear", value)
}

// FindDisk returns the node of the device in a slot.
func FindDisk(slot string) (string, error) { return findDevice("/sys/block/*/serial", slot) }

func mountOverlay() error {
	image, err := FindDisk("image")
	if err != nil {
		return err
	}
	disk, err := FindDisk("root")
	if err != nil {
		return err
	}
	if err := mountAll(
		mount{image, "/image", "erofs", syscall.MS_RDONLY, ""},
		mount{disk, "/disk", "ext4", syscall.MS_NOATIME, DiskOptions},
	); err != nil {
		return err
	}
	for _, folder := range []string{"/disk/upper", "/disk/work"} {
		if err := os.MkdirAll(folder, 0o755); err != nil {
			return err
		}
	}
	return mountAll(mount{"overlay", "/root", "overlay", syscall.MS_NOATIME,
		"lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on"})
}

func enterOverlay() error {
	if err := os.Chdir("/root"); err != nil {
		return err
	}
	if err := syscall.Mount(".", "/", "", syscall.MS_MOVE, ""); err != nil {
		return fmt.Errorf("move the root: %w", err)
	}
	if err := syscall.Chroot("."); err != nil {
		return fmt.Errorf("enter the root: %w", err)
	}
	if err := mountAll(append(kernelMounts,
		mount{"devpts", "/dev/pts", "devpts", syscall.MS_NOSUID | syscall.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
		mount{"tmpfs", "/dev/shm", "tmpfs", syscall.MS_NOSUID | syscall.MS_NODEV, "mode=1777"},
		mount{"cgroup2", "/sys/fs/cgroup", "cgroup2", inert, "favordynmods"},
	)...); err != nil {
		return err
	}
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		if err := os.Symlink("/proc/self/fd"+target, "/dev/"+name); err != nil {
			return err
		}
	}
	return nil
}

// EmptyRun hides what the image has in /run.
func EmptyRun() error {
	return mountAll(mount{"tmpfs", "/run", "tmpfs", syscall.MS_NOSUID | syscall.MS_NODEV, "mode=755"})
}

func raiseLoopback() error {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(socket)
	request := struct {
		name  [16]byte
		flags uint16
		_     [22]byte
	}{name: [16]byte{'l', 'o'}, flags: syscall.IFF_UP}
	return ioctl(uintptr(socket), syscall.SIOCSIFFLAGS, unsafe.Pointer(&request))
}

func openPort() (*os.File, error) {
	path, err := findDevice("/sys/class/virtio-ports/*/name", "catnap")
	if err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR, 0)
}

func ioctl(descriptor, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, descriptor, request, uintptr(argument)); errno != 0 {
		return fmt.Errorf("ioctl %#x: %w", request, errno)
	}
	return nil
}
