<?xml version="1.0" encoding="UTF-8"?>
<!--
  A large message can overwrite a small one in Fast DDS's shared memory before it is read. The loss is repaired at the
  writer's next heartbeat, which by default is 3 s away. This profile, for Jazzy's Fast DDS 2, makes that 20 ms.
-->
<profiles xmlns="http://www.eprosima.com">
  <data_writer profile_name="cbsp_writer" is_default_profile="true">
    <times>
      <heartbeatPeriod>
        <sec>0</sec>
        <nanosec>20000000</nanosec>
      </heartbeatPeriod>
    </times>
  </data_writer>
</profiles>
