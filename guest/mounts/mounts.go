// Package mounts keeps a sandbox's volumes and drives at their paths.
package mounts

import (
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"

	"catnap/guest/account"
	"catnap/guest/boot"
	"catnap/guest/drive"
	"catnap/guest/fault"
)

// Mount has a volume's slot or a drive's id as its Source.
type Mount struct {
	IsDrive  bool   `json:"isDrive"`
	Source   string `json:"source"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"readOnly"`
}

type Table struct {
	drives  *drive.Client
	newFile func() (*os.File, error)

	mutex sync.Mutex
	// A volume's top folder is kept open, to sync it by. A drive has nil.
	mounted map[Mount]*os.File
}

func NewTable(drives *drive.Client, newFile func() (*os.File, error)) *Table {
	return &Table{drives: drives, newFile: newFile, mounted: map[Mount]*os.File{}}
}

// Apply mounts what is missing, and unmounts what a snapshot brought along that is no longer wanted.
func (t *Table) Apply(wanted []Mount) error {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for mount, folder := range t.mounted {
		if !slices.Contains(wanted, mount) {
			_ = folder.Close()                                  // a drive has none
			_ = syscall.Unmount(mount.Path, syscall.MNT_DETACH) // root in the guest may have done it
			delete(t.mounted, mount)
		}
	}
	for _, mount := range wanted {
		if _, isMounted := t.mounted[mount]; isMounted {
			continue
		}
		folder, err := t.add(mount)
		if err != nil {
			return fault.New(fault.FileConflict, "cannot mount at %q: %v", mount.Path, err)
		}
		t.mounted[mount] = folder
	}
	return nil
}

func (t *Table) add(mount Mount) (*os.File, error) {
	if err := os.MkdirAll(mount.Path, 0o755); err != nil {
		return nil, err
	}
	owner, _ := account.Lookup("") // in an image without that user, root is the owner
	flags := uintptr(syscall.MS_NOATIME)
	if mount.ReadOnly {
		flags |= syscall.MS_RDONLY
	}
	if mount.IsDrive {
		return nil, drive.Mount(t.drives, mount.Source, mount.Path, flags, owner, t.newFile)
	}
	device, _, err := boot.AwaitDisk(mount.Source)
	if err != nil {
		return nil, err
	}
	if err := syscall.Mount(device, mount.Path, "ext4", flags, boot.DiskOptions); err != nil {
		return nil, err
	}
	// Only a new volume has this folder, which would keep git and databases from starting in it.
	if syscall.Rmdir(mount.Path+"/lost+found") == nil {
		if err := os.Chown(mount.Path, int(owner.UID), int(owner.GID)); err != nil {
			return nil, err
		}
	}
	return os.Open(mount.Path)
}

// Sync writes out the volumes. A drive holds nothing unwritten but in files that are still open.
func (t *Table) Sync() (err error) {
	t.mutex.Lock()
	folders := slices.Collect(maps.Values(t.mounted))
	t.mutex.Unlock()
	for _, folder := range folders {
		if folder != nil {
			err = errors.Join(err, boot.Sync(folder))
		}
	}
	return err
}
