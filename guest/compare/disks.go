// Package compare finds what differs between two snapshots. It runs in a VM that is then thrown away.
package compare

import (
	"fmt"
	"os"
	"syscall"

	"catnap/guest/boot"
)

// Comparison mirrors GuestComparison in protocol/guest.ts.
type Comparison struct {
	Sides [2]struct {
		Disk  string `json:"disk"`
		Image string `json:"image"`
	} `json:"sides"`
	Path         string `json:"path"`
	MaxTextBytes int64  `json:"maxTextBytes"`
	SameImage    bool   `json:"sameImage"`
}

func mountAt(folder, source, kind string, flags uintptr, options string) error {
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	if err := syscall.Mount(source, folder, kind, flags|syscall.MS_NOATIME|syscall.MS_NODEV, options); err != nil {
		return fmt.Errorf("mount a snapshot's %s: %w", kind, err)
	}
	return nil
}

func mountSlot(folder, slot, kind string, flags uintptr, options string) error {
	device, _, err := boot.AwaitDisk(slot)
	if err != nil {
		return err
	}
	return mountAt(folder, device, kind, flags, options)
}

func mountSide(folder, disk, image string) (Tree, error) {
	if disk == "" {
		return Tree{Root: folder}, os.MkdirAll(folder, 0o755)
	}
	// Writable, since its journal may have to be replayed.
	if err := mountSlot(folder+"/disk", disk, "ext4", 0, boot.DiskOptions); err != nil {
		return Tree{}, err
	}
	if image == "" {
		_ = syscall.Rmdir(folder + "/disk/lost+found") // only a volume that was never used has it
		return Tree{Root: folder + "/disk"}, nil
	}
	if err := mountSlot(folder+"/image", image, "erofs", syscall.MS_RDONLY, ""); err != nil {
		return Tree{}, err
	}
	tree := Tree{Root: folder + "/root", Upper: folder + "/disk/upper"}
	options := "redirect_dir=follow,lowerdir=" + tree.Upper + ":" + folder + "/image"
	return tree, mountAt(tree.Root, "overlay", "overlay", syscall.MS_RDONLY, options)
}

func (c Comparison) Run(report Report) error {
	walk := Walk{Only: c.Path, MaxTextBytes: c.MaxTextBytes, Report: report}
	for index, side := range c.Sides {
		tree, err := mountSide(fmt.Sprint("/run/compare/", index), side.Disk, side.Image)
		if err != nil {
			return err
		}
		if !c.SameImage {
			tree.Upper = ""
		}
		walk.Trees[index] = tree
	}
	return walk.Run()
}
