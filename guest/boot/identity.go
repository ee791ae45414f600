package boot

import (
	"errors"
	"os"
	"syscall"
	"unsafe"
)

// Identity is what makes a clone differ from the base that it was restored from.
type Identity struct {
	Hostname  string `json:"hostname"`
	MachineID string `json:"machineId"`
	Entropy   []byte `json:"entropy"`
	// Authority is the certificate, as PEM, that signs for the connections that hostd opens.
	Authority string `json:"authority"`
}

func SetClock(unixMs int64) error {
	now := syscall.NsecToTimeval(unixMs * 1e6)
	return syscall.Settimeofday(&now)
}

func (i Identity) Assume() error {
	return errors.Join(reseed(i.Entropy), syscall.Sethostname([]byte(i.Hostname)), i.writeFiles(), trust(i.Authority))
}

// writeFiles leaves a disk that already has this identity alone, as its user may have edited the files.
func (i Identity) writeFiles() error {
	if current, err := os.ReadFile("/etc/machine-id"); err == nil && string(current) == i.MachineID+"\n" {
		return nil
	}
	return errors.Join(
		os.WriteFile("/etc/hostname", []byte(i.Hostname+"\n"), 0o644),
		os.WriteFile("/etc/hosts", []byte("127.0.0.1 localhost\n::1 localhost\n127.0.1.1 "+i.Hostname+"\n"), 0o644),
		os.WriteFile("/etc/machine-id", []byte(i.MachineID+"\n"), 0o444),
	)
}

func reseed(entropy []byte) error {
	const addEntropy, reseedGenerator = 0x40085203, 0x5207
	random, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer random.Close()
	pool := struct {
		bits, size int32
		bytes      [32]byte
	}{bits: 256, size: 32}
	copy(pool.bytes[:], entropy)
	if err := ioctl(random.Fd(), addEntropy, unsafe.Pointer(&pool)); err != nil {
		return err
	}
	return ioctl(random.Fd(), reseedGenerator, nil)
}
