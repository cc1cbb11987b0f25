<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0">
    <object type="Package" os_index="0">
      <info name="CPUVendor" value="AuthenticAMD"/>
      <object type="NUMANode" os_index="0"/>
      <object type="Bridge" bridge_type="0-1">
        <object type="Bridge" bridge_type="1-1" pci_busid="0000:10:01.0" pci_link_speed="31.507692">
          <object type="Bridge" bridge_type="1-1" pci_busid="0000:11:00.0" pci_link_speed="31.507692">
            <object type="Bridge" bridge_type="1-1" pci_busid="0000:12:00.0" pci_link_speed="31.507692">
              <object type="PCIDev" gp_index="10" pci_busid="0000:13:00.0" pci_type="0302 [10de:20b5] [0000:0000] a1" pci_link_speed="31.507692">
                <info name="PCIDevice" value="GA100"/>
                <object type="OSDev" gp_index="20" name="nvml0"/>
              </object>
            </object>
            <object type="Bridge" bridge_type="1-1" pci_busid="0000:12:01.0" pci_link_speed="31.507692">
              <object type="PCIDev" gp_index="11" pci_busid="0000:14:00.0" pci_type="0302 [10de:20b5] [0000:0000] a1" pci_link_speed="31.507692">
                <info name="PCIDevice" value="GA100"/>
                <object type="OSDev" gp_index="21" name="nvml1"/>
              </object>
            </object>
            <object type="Bridge" bridge_type="1-1" pci_busid="0000:12:02.0" pci_link_speed="31.507692">
              <object type="PCIDev" gp_index="12" pci_busid="0000:15:00.0" pci_type="0207 [15b3:101b] [0000:0000] a1" pci_link_speed="31.507692">
                <info name="PCIDevice" value="MT28908 Family [ConnectX-6]"/>
                <object type="OSDev" gp_index="22" name="mlx5_0"/>
              </object>
            </object>
          </object>
        </object>
      </object>
    </object>
  </object>
  <distances2hetero nbobjs="2" kind="9" name="NVLinkBandwidth">
    <indexes>OSDev:20 OSDev:21 </indexes>
    <u64values>1000000 300000 300000 1000000 </u64values>
  </distances2hetero>
</topology>
