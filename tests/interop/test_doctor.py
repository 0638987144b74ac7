"""`rnic doctor` on machines that a made-up /sys describes. test_vf.py tries it on a real one."""

import json
import os

import pytest

from lab.process import BUILD, run, wait_until

VF, PF = "0000:3b:02.0", "0000:3b:00.0"
DEVICES = "bus/pci/devices"
PAGES = "hugepages/hugepages-2048kB"
# A value that starts with "@" makes a link.
HEALTHY = {
    f"kernel/mm/{PAGES}/nr_hugepages": "1024",
    f"kernel/mm/{PAGES}/free_hugepages": "1024",
    f"devices/system/node/node1/{PAGES}/nr_hugepages": "512",
    f"bus/pci/drivers/vfio-pci/{VF}": f"@{DEVICES}/{VF}",
    "bus/pci/drivers/iavf/bind": "",
    "bus/pci/drivers/mlx5_core/bind": "",
    f"kernel/iommu_groups/7/devices/{VF}": f"@{DEVICES}/{VF}",
    f"{DEVICES}/{VF}/class": "0x020000",
    f"{DEVICES}/{VF}/driver": "@bus/pci/drivers/vfio-pci",
    f"{DEVICES}/{VF}/iommu_group": "@kernel/iommu_groups/7",
    f"{DEVICES}/{VF}/numa_node": "1",
    f"{DEVICES}/{VF}/local_cpulist": "8-15",
    f"{DEVICES}/{VF}/physfn": f"@{DEVICES}/{PF}",
    f"{DEVICES}/{PF}/driver": "@bus/pci/drivers/iavf",
    f"{DEVICES}/{PF}/net/ens1/mtu": "9000",
    f"{DEVICES}/{PF}/net/ens1/operstate": "up",
}


def doctor(folder, changes, *words):
    for name, value in (HEALTHY | changes).items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if value and value.startswith("@"):
            path.symlink_to(f"/sys/{value[1:]}")
        elif value is not None:
            path.write_text(value + "\n")
    return run(["unshare", "--mount", "--net", "sh", "-c", 'mount --bind "$0" /sys && exec "$@"',
                folder, BUILD / "mgmt/rnic", "doctor", *words], check=False,
               env=os.environ | {"RNIC_SOCKET": str(folder / "none")})


def test_a_healthy_machine_passes(tmp_path):
    output = doctor(tmp_path, {}, "--json")
    assert output.status == 0
    assert [(row["check"], row["result"]) for row in json.loads(output)] == [
        ("daemon", "warn"), ("hugepages", "ok"), ("driver", "ok"), ("iommu", "ok"), ("numa", "ok"),
        ("mtu", "ok")]


@pytest.mark.parametrize("changes, fix, status", [
    ({f"kernel/mm/{PAGES}/free_hugepages": "100"}, "dpdk-hugepages.py -p 2M --reserve", 1),
    ({f"devices/system/node/node1/{PAGES}/nr_hugepages": "0"}, "--node 1", 1),
    ({f"{DEVICES}/{VF}/iommu_group": None}, "intel_iommu=on", 1),
    ({f"kernel/iommu_groups/7/devices/{PF}": f"@{DEVICES}/{PF}"}, f"unbind {PF}", 1),
    ({f"{DEVICES}/{VF}/driver": "@bus/pci/drivers/iavf"}, f"-b vfio-pci {VF}", 1),
    ({f"{DEVICES}/{VF}/driver": "@bus/pci/drivers/mlx5_core",
      f"{DEVICES}/{VF}/infiniband/mlx5_2/ports/1/gid_attrs/types/0": "IB/RoCE v1"},
     "enable_roce value false", 1),
    ({f"{DEVICES}/{PF}/net/ens1/operstate": "down"}, "ip link set ens1 up", 1),
    ({f"{DEVICES}/{PF}/net/ens1/mtu": "1500"}, "ip link set ens1 mtu 4200", 0),
], ids=lambda value: value if isinstance(value, str) else "")
def test_each_fault_comes_with_its_fix(tmp_path, changes, fix, status):
    output = doctor(tmp_path, changes, "3B:02.0")
    assert output.status == status and output.count("fix: ") == 2 and fix in output, output


def test_an_unknown_device_is_named(tmp_path):
    output = doctor(tmp_path, {}, "0000:99:00.0")
    assert output.status == 1 and "no PCI device 0000:99:00.0" in output


def test_it_sees_a_running_daemons_troubles(network, new_rnicd):
    rnicd = new_rnicd(mtu=1500)
    assert "--mtu 4200" in rnicd.run(["rnic", "doctor"])
    network.ip_batch(f"link set {rnicd.cables[0]} down")
    wait_until(lambda: "has no link" in rnicd.run(["rnic", "doctor"], check=False), "the fault")


def test_it_finds_an_interface_that_answers_arp_for_a_port(network, rnicd):
    network.plug(rnicd, "other", 9000)
    rnicd.ip_batch(f"address add {network.new_address().cidrs[0]} dev other")
    findings = json.loads(rnicd.run(["rnic", "doctor", "--json"]))
    [fix] = [row["fix"] for row in findings if row["check"] == "arp"]
    rnicd.run(fix)
    assert "arp" not in rnicd.run(["rnic", "doctor"])
