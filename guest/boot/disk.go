package boot

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"
)

// DiskOptions keep ext4 from work in the background, which would add to every snapshot.
const DiskOptions = "noinit_itable,no_prefetch_block_bitmaps"

// NewScratchFile makes a file on the disk that has no name, so a crash leaves nothing of it.
func (s System) NewScratchFile() (*os.File, error) {
	const nameless = 0x410000 // O_TMPFILE
	descriptor, err := syscall.Openat(int(s.Disk.Fd()), ".", nameless|syscall.O_RDWR|syscall.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(descriptor), "scratch"), nil
}

// PathOnDisk names a file below the overlay, where user code does not see it.
func (s System) PathOnDisk(name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", s.Disk.Fd(), name)
}

func (s System) DiskBytes() int64 {
	var status syscall.Statfs_t
	_ = syscall.Fstatfs(int(s.Disk.Fd()), &status) // cannot fail for a folder that is open
	return int64(status.Blocks) * status.Bsize
}

// AwaitDisk returns the node and size of a slot's device, once the kernel has heard that it holds a disk.
func AwaitDisk(slot string) (node string, bytes uint64, err error) {
	if node, err = FindDisk(slot); err != nil {
		return "", 0, err
	}
	for start := time.Now(); time.Since(start) < deviceWait; time.Sleep(5 * time.Millisecond) {
		text, _ := os.ReadFile("/sys/block/" + filepath.Base(node) + "/size") // unreadable counts as empty
		if sectors, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); sectors > 0 {
			return node, sectors * 512, nil
		}
	}
	return "", 0, fmt.Errorf("the slot %q stayed empty", slot)
}

// GrowDisk makes the root filesystem fill a disk that was enlarged. For one that it fills, this does nothing.
func (s System) GrowDisk() error {
	const resize, blockBytes = 0x40086610, 4096 // EXT4_IOC_RESIZE_FS
	_, bytes, err := AwaitDisk("root")
	if err != nil {
		return err
	}
	blocks := bytes / blockBytes
	return ioctl(s.Disk.Fd(), resize, unsafe.Pointer(&blocks))
}

// Sync writes out one filesystem alone: one that a frozen process serves would never answer.
func Sync(folder *os.File) error {
	const sysSyncfs = 306
	if _, _, errno := syscall.Syscall(sysSyncfs, folder.Fd(), 0, 0); errno != 0 {
		return fmt.Errorf("sync %s: %w", folder.Name(), errno)
	}
	return nil
}
